# For launch/zoo.py.
Pendulum-v1:
  policy: PrivilegedPolicy
  n_timesteps: 100000
  n_envs: 4
  n_steps: 512
  gamma: 0.9
  gae_lambda: 0.95
  baseline: additive
  normalize_reward: true
  # To keep part of an observation for the critic alone:
  # env_wrapper:
  #   - robot_adb.MarkPrivileged:
  #       privileged: [1]
