"""Kernels from a few lines of text, for tables of cases."""

import itertools
import linecache
import textwrap

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

FIRST_LINE = 4  # of the body, in the made-up file
_numbers = itertools.count()


def execute(source, **names):
    """Run `source` as a notebook would, so that the front end can read it. Returns its globals."""
    file = f"<kernel {next(_numbers)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"T": T, "__name__": "kernel", **names}
    exec(compile(source, file, "exec"), namespace)
    return namespace


def kernel_from(body, parameters, blocks=1, **names):
    """`parameters` maps each name to an array like its argument, a (shape, dtype), or a scalar's dtype."""

    def annotation(value):
        if isinstance(value, str):
            return f"T.{value}"
        shape, dtype = (value.shape, value.dtype.name) if isinstance(value, np.ndarray) else value
        return f"T.Tensor({shape!r}, {dtype!r})"

    signature = ", ".join(f"{name}: {annotation(value)}" for name, value in parameters.items())
    header = (
        f"@T.prim_func\ndef kernel({signature}):\n    with T.Kernel({blocks}, is_npu=True) as (cid, vid):\n"
    )
    return execute(header + textwrap.indent(textwrap.dedent(body).strip(), " " * 8) + "\n", **names)["kernel"]


def run_text(body, out, blocks=1, pass_configs=None, **inputs):
    """The output `Out`, of the (shape, dtype) `out`, for these arrays and int32 scalars."""
    parameters = {name: "int32" if isinstance(value, int) else value for name, value in inputs.items()}
    func = kernel_from(body, parameters | {"Out": out}, blocks)
    return tla.compile(func, out_idx=[-1], pass_configs=pass_configs)(*inputs.values())
