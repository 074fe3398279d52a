"""In a graph, an index from data that misses its axis is a fault with the line, the index and the size."""

import inspect
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ascend_sim
from ascend_sim import KernelFault
from ascend_sim.mlir import parse
from tilelang_ascend.frontends.hfusion.lowering import Settings, import_module, lower
from tilelang_ascend.options import make_options

pytestmark = pytest.mark.filterwarnings("ignore:.*scalar code")
X = np.arange(48, dtype="float32").reshape(6, 8)

# The function, the size of the indexed axis, and whether an index may count from its end.
PICKS = {
    "rows": (lambda x, i: x[i] + 1, 6, True),
    "columns": (lambda x, i: x[:, i], 8, True),
    "embedding": (lambda x, i: F.embedding(i, x * 2).sum(1), 6, False),
    "gather": (lambda x, i: x.gather(1, i[None]), 8, False),
    "a slice": (lambda x, i: x[1:4][i], 3, True),
    "one row": (lambda x, i: x[:1].index_select(0, i), 1, False),
    "a range": (lambda x, i: torch.arange(5)[i], 5, True),
    "with positions": (lambda x, i: x[i] + x[torch.arange(2)] + x[torch.arange(2) - 2], 6, True),
    "one_hot": (lambda x, i: F.one_hot(i, 7), 7, False),
    "an expanded axis": (lambda x, i: x[0].expand(4, 8)[i], 4, True),
}


def assert_names(fault, place, index, size):
    message = str(fault.value)
    assert place in message
    numbers = re.findall(r"-?\d+", message.partition("\n")[0])
    assert str(size) in numbers
    assert str(index) in numbers or (index >= 2**31 and "does not fit 32 bits" in message), message


@pytest.mark.parametrize("name", PICKS)
def test_pytorch(name):
    function, size, wraps = PICKS[name]
    torch.compiler.reset()
    compiled, x = torch.compile(function, backend="ascend"), torch.tensor(X)
    inside = torch.tensor([size - 1, -size if wraps else 0])
    torch.testing.assert_close(compiled(x, inside), function(x, inside))
    for index in (size, -size - 1 if wraps else -1, 2**32):
        with pytest.raises(KernelFault) as fault:
            compiled(x, torch.tensor([0, index]))
        assert_names(fault, f"test_graph_indices.py:{inspect.getsourcelines(function)[1]}", index, size)


MLIR = """func.func @f(%x: tensor<6x8xf32>, %i: tensor<3x8xi64>) -> tensor<3x8xf32>
    attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>} {
  %part = tensor.extract_slice %x[1, 0] [3, 8] [1, 1] : tensor<6x8xf32> to tensor<3x8xf32>
  %e = tensor.empty() : tensor<3x8xf32>
  PICK
  return %r : tensor<3x8xf32>
}"""
MLIR_PICKS = {
    "gather": "%r = hfusion.gather ins(%part, %i : tensor<3x8xf32>, tensor<3x8xi64>) "
    "outs(%e : tensor<3x8xf32>) axis = 0 -> tensor<3x8xf32>",
    "extract in a body": "%r = linalg.map ins(%i : tensor<3x8xi64>) outs(%e : tensor<3x8xf32>) (%n: i64) { "
    "%row = arith.index_cast %n : i64 to index  %column = linalg.index 1 : index "
    "%v = tensor.extract %part[%row, %column] : tensor<3x8xf32>  linalg.yield %v : f32 }",
    "extract": "%c = arith.constant 0 : index  %n = tensor.extract %i[%c, %c] : tensor<3x8xi64> "
    "%row = arith.index_cast %n : i64 to index  %v = tensor.extract %part[%row, %c] : tensor<3x8xf32> "
    "%r = linalg.fill ins(%v : f32) outs(%e : tensor<3x8xf32>) -> tensor<3x8xf32>",
}


@pytest.mark.parametrize("name", MLIR_PICKS)
def test_hfusion(name):
    module = parse(MLIR.replace("PICK", MLIR_PICKS[name]), "k.mlir")
    hivm, out = lower(import_module(module), Settings(make_options())).hivm, np.zeros((3, 8), "float32")
    ascend_sim.run(hivm, X, np.full((3, 8), 2), out)
    np.testing.assert_array_equal(out[:, 0], X[3, 0])
    for index in (3, -1, 2**32):
        with pytest.raises(KernelFault) as fault:
            ascend_sim.run(hivm, X, np.full((3, 8), index), out)
        assert_names(fault, "k.mlir:5", index, 3)
