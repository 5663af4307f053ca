"""The training loop, its optimizer and its checkpoints, on any device and in any number of processes."""
