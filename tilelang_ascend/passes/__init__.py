"""One pass a file. `pipeline.py` has their order."""
