"""Launches a Triton kernel, and judges Huawei's lowering of it by the kernel's own Triton IR (TTIR).

Huawei's adapter already changes what a kernel does: it reads lanes that a mask turns off, and splits an
atomic into a load and a store. So only the TTIR says what the author wrote. Its run finds the author's
faults, lane by lane. What goes wrong only in the lowered run is then the compiler's.

kernel    one specialisation: how a launch runs its two forms, and what it reports
policy    which launches run both
staging   copies of the tensors, so that a fault leaves them as they were
verdicts  what a finding of the lowered run means, once the kernel has passed as written
mismatch  whether the two runs' results differ by more than rounding
source    reads TTIR, and runs it on the engine
flow      what is known before it runs: which arguments it writes, and where undefined lanes can go
meanings  from an op to a function on lanes; `shortcuts` has quicker ones for lanes that are all defined
ramps     evenly spaced offsets and their masks, as a few numbers; `strided` loads and stores through them
values    the ops that compute lane by lane, and those that move lanes
folds     products, reductions and scans
noise     other roundings of their results
accesses  the ops that touch memory
state     one run: its pointers, and the faults that it raises
sites     the Python line of an op
storage   its copy of an allocation
races     accesses of different programs that nothing orders
tensors   the memory behind a pointer argument
"""
