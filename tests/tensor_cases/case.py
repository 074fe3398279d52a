"""What a case is, and the data that the cases share."""

from dataclasses import dataclass

import numpy as np

DEVICE = "attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>}"
SHAPE = (6, 40)
_rng = np.random.default_rng(7)


def mlir_type(value):
    dtype = np.asarray(value).dtype
    names = {"bool": "i1", "bfloat16": "bf16"}
    element = names.get(dtype.name) or f"{'f' if dtype.kind == 'f' else 'i'}{dtype.itemsize * 8}"
    if not isinstance(value, np.ndarray):
        return element
    return f"tensor<{''.join(f'{size}x' for size in value.shape)}{element}>"


@dataclass
class Case:
    body: str
    inputs: list
    expected: list

    @property
    def text(self):
        aliases = [f"!a{i} = {mlir_type(value)}" for i, value in enumerate(self.inputs)]
        aliases += [f"!r{i} = {mlir_type(value)}" for i, value in enumerate(self.expected)]
        arguments = ", ".join(f"%a{i}: !a{i}" for i in range(len(self.inputs)))
        results = ", ".join(f"!r{i}" for i in range(len(self.expected)))
        empties = [f"%e{i} = tensor.empty() : !r{i}" for i in range(len(self.expected))]
        header = f"func.func @case({arguments}) -> ({results}) {DEVICE} {{"
        footer = f"return {results.replace('!', '%')} : {results}\n}}\n"
        return "\n".join([*aliases, header, *empties, self.body, footer])

    def check(self, outputs):
        assert len(outputs) == len(self.expected)
        for output, expected in zip(outputs, self.expected, strict=True):
            assert (output.dtype, output.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(output, expected)
            else:
                tolerance = {"float16": 2e-3, "bfloat16": 2e-2}.get(expected.dtype.name, 1e-5)
                tolerance = 0 if "hfusion.cast" in self.body else tolerance
                np.testing.assert_allclose(output.astype(float), expected.astype(float), tolerance, tolerance)


CASES: dict[str, Case] = {}


def add(name, body, inputs, *expected):
    assert name not in CASES
    CASES[name] = Case(body, list(inputs), [np.asarray(each) for each in expected])


def floats(shape=SHAPE, low=-3.0, high=3.0, dtype=np.float32):
    return _rng.uniform(low, high, shape).astype(dtype)


def integers(shape=SHAPE, low=-1000, high=1000, dtype=np.int32):
    return _rng.integers(low, high, shape).astype(dtype)


def wide(array):
    return array.astype(np.int64 if array.dtype.kind in "iub" else np.float64)


def unsigned(array):
    return array.view(f"uint{array.itemsize * 8}").astype(np.int64)


def named(op, count, attributes=""):
    names = ", ".join(f"%a{i}" for i in range(count))
    return f"%r0 = {op} {{{attributes}}} ins({names} : {names.replace('%', '!')}) outs(%e0 : !r0) -> !r0"


x, y, positive, unit = floats(), floats(), floats(low=0.1, high=9.0), floats(low=-0.95, high=0.95)
i, j, shifts = (
    integers(),
    integers(low=1, high=40) * _rng.choice([-1, 1], SHAPE).astype(np.int32),
    integers(low=0, high=31),
)
gaps, holes = np.where(x > 2, np.nan, x), np.where(y > 2, np.nan, y)
special = np.resize(np.array([1.5, np.nan, np.inf, -np.inf, 0, -3e38, 7], np.float32), SHAPE)
small = integers(low=-128, high=128, dtype=np.int8)
near, other = integers(low=-3, high=3), integers(low=-3, high=3)
factors = floats(low=0.8, high=1.25)
cube = floats((4, 6, 16))
