"""Calling, storing and caching compiled kernels. Nothing here imports TVM."""
