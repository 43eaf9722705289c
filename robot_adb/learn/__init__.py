"""The policy, its baselines, PPO and the natural gradient. Nothing here knows about robots."""
