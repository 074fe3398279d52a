"""Families of kernels to judge. Each maps a chip to cases, and the same number always gives the same case."""
