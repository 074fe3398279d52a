"""After `T.reshape`, a write to one buffer shows in all that are tied to it."""

import numpy as np
import pytest
from kernel_text import run_text

import tilelang_ascend as tla

pytestmark = pytest.mark.filterwarnings("ignore:T.reshape made")
X = np.arange(64, dtype=np.float32)
SETUP = """\
a, b, c = T.alloc_ub((64,)), T.alloc_ub((2, 32)), T.alloc_ub((4, 16))
T.copy(X, a); T.reshape(a, b); T.reshape(b, c)
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("T.vadd(c, 1, c)", X + 1),
        ("T.vadd(a, 1, a); T.clear(b[1, :])", (X + 1) * (X < 32)),
    ],
)
def test_a_write_reaches_every_alias(body, expected):
    np.testing.assert_array_equal(run_text(f"{SETUP}{body}\nT.copy(a, Out)", X, X=X), expected)


def test_one_loop_cannot_write_two_aliases():
    with pytest.raises(tla.CompileError, match="aliases, and this writes both"):
        run_text(f"{SETUP}for i in T.Parallel(16):\n    a[i] = 1; c[1, i] = 2\nT.copy(a, Out)", X, X=X)
