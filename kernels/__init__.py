"""Triton and Gluon kernels: tensors in, tensors out. Importing a module here imports Triton."""
