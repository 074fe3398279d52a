"""Random kernels as source text, and their meaning in NumPy.

The reference runs the very same text as plain Python, with `NumpyLanguage` in the place of `T`. Values
are small integers, so every dtype computes them exactly.
"""

from random_kernels.cube import CubeWriter, MixedWriter
from random_kernels.jumps import JumpingCubeWriter, JumpingMixedWriter, JumpingVectorWriter
from random_kernels.reference import OutOfRange
from random_kernels.vector import VectorWriter

__all__ = [
    "CubeWriter",
    "JumpingCubeWriter",
    "JumpingMixedWriter",
    "JumpingVectorWriter",
    "MixedWriter",
    "OutOfRange",
    "VectorWriter",
]
