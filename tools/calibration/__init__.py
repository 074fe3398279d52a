"""Published device timings, and our own kernels with the same structure. See tools/calibrate.py.

measurements.csv holds timings that others measured and published; its `source` column credits each.
`chip` is the chip that we predict them for, and `chip_as_published` what the source says or implies.
"""
