"""Each operation once: its plain-PyTorch reference, its choice of kernel and its autograd."""
