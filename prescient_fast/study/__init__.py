"""The training loop, the experiments, their statistics and the report."""
