"""Shows the inside of a run: `trace` and `compare`. Only a run that is asked to pays for it.

translator   makes the generated code report each op to the probe
probe        what is done before and after an op
places       from an op and its loop counters to the author's line, block and loop indices
snapshots    the values of the watched tiles
anomalies    where NaNs and infinities arise
registers    the values inside a vector function
writers      who wrote each element of the caller's arrays
trace        what the user gets from `trace`
mismatch     what the user gets from `compare`, with `clusters` and `heat_map`
"""
