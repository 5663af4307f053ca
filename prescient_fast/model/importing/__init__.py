"""Converting other projects' checkpoints, without running code from them."""
