"""Relax modules: fusing their ops into kernels, and linking those for the Relax VM."""
