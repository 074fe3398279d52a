"""Writes kernels as a package that needs neither TVM nor this project: PyTorch ops, and a C library."""
