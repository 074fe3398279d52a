"""Runs tensor-level IR as written. Importing this package adds its ops to the engine.

values     a tensor at run time, and which of its lanes are undefined
dispatch   from an op to a function on arrays
buffers    reading and writing memrefs
scalars    `arith` and `math`, on whole arrays
loops      `linalg`, and the elementwise ops of `hfusion`
shapes     `tensor` and `bufferization`
hfusion    the other `hfusion` ops
vector     the upstream `vector` dialect
"""

from ascend_sim.tensor import hfusion, loops, shapes, vector

__all__ = ["hfusion", "loops", "shapes", "vector"]
