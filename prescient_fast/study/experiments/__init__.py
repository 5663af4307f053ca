"""What is trained: the base model, the probes, and the models of Table 3."""
