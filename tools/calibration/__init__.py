"""Published device timings, and our own kernels with the same structure. See tools/calibrate.py.

measurements.csv and unfitted.csv hold timings that others measured and published; `source` credits each.
`chip` is the chip that we predict them for, and `chip_as_published` what the source says or implies.
"""
