"""Fits a chip's rates to measured times. docs/calibration.md describes it.

msprof      reads the times in the profiler's CSV files
matching    finds the kernel that each time is of
fit         the fitter, which `tools/calibrate.py` also uses for the built-in chips
outcome     a user's fit, its errors on the kernels that it left out, and its chip file
"""
