"""How the hot loops of the checks and of the timing model are compiled.

None of them allocates, so reference counting is off: on the state's arrays it would take most of the time.
"""

from numba import njit
from numba.extending import register_jitable

entry_point = njit(cache=True, _nrt=False, no_cfunc_wrapper=True)
"""For a function that Python calls."""

compiled = register_jitable(_nrt=False, no_cfunc_wrapper=True, forceinline=True)
"""For one that only compiled code calls, and that is inlined and cached with it."""

rarely_called = register_jitable(_nrt=False, no_cfunc_wrapper=True)
"""For one that is not worth the time to compile a copy at each call."""
