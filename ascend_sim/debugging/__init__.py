"""Shows the inside of a run: `trace` and `compare`. Only a run that is asked to pays for it.

request       what is to be observed, which `run` looks for
session       one observed call, from the request to the trace
translator    makes the generated code report each op to the probe
probe         what is done before and after an op
vector_calls  the same for the ops inside a vector function, whose values `registers` recovers
scene         what the operands of the running op are to their author
places        from an op and its loop counters to the author's line, block and loop indices
watching      which writes belong to a watched tile, for `snapshots` to keep
anomalies     where NaNs and infinities arise
writers       who wrote each element of the caller's arrays
trace         what the user gets from `trace`
mismatch      what the user gets from `compare`, with `clusters` and `heat_map`
"""
