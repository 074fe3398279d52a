"""One small function for each tensor-level op and enum value, with inputs and NumPy's answer.

In a body, `%a0` is the first argument and `!a0` its type. The results are `%r0`, ... of types `!r0`,
..., and `%e0` is a `tensor.empty` of the first result's type.
"""

from tensor_cases import casts, elementwise, hfusion, linalg, shapes  # noqa: F401 (they add their cases)
from tensor_cases.case import CASES, DEVICE, floats, integers
from tensor_cases.hfusion import ATOMICS

__all__ = ["ATOMICS", "CASES", "DEVICE", "floats", "integers"]
