"""Training, evaluation and the run directory."""
