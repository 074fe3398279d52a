"""The `tensor` dialect."""

import numpy as np

from tensor_cases.case import (
    add,
    cube,
    i,
    x,
    y,
)

add("concat", "%r0 = tensor.concat dim(1) %a0, %a1 : (!a0, !a1) -> !r0", [x, y[:, :9]], np.c_[x, y[:, :9]])
add(
    "extract_slice",
    "%r0 = tensor.extract_slice %a0[1, 2, 3] [3, 1, 4] [1, 1, 3] : !a0 to !r0",
    [cube],
    cube[1:, 2, 3:13:3],
)
patched = x.copy()
patched[1:5:2, 3:11] = y[:2, :8]
add(
    "insert_slice",
    "%r0 = tensor.insert_slice %a1 into %a0[1, 3] [2, 8] [2, 1] : !a1 into !a0",
    [x, y[:2, :8]],
    patched,
)
add(
    "collapse_shape",
    "%r0 = tensor.collapse_shape %a0 [[0, 1], [2]] : !a0 into !r0",
    [cube],
    cube.reshape(24, 16),
)
add(
    "expand_shape",
    "%r0 = tensor.expand_shape %a0 [[0], [1, 2]] output_shape [6, 5, 8] : !a0 into !r0",
    [x],
    x.reshape(6, 5, 8),
)
add(
    "reshape",
    "%m = arith.constant 15 : i64\n%n = arith.constant 16 : i64\n"
    "%s = tensor.from_elements %m, %n : tensor<2xi64>\n"
    "%r0 = tensor.reshape %a0(%s) : (!a0, tensor<2xi64>) -> !r0",
    [x],
    x.reshape(15, 16),
)
add(
    "pad",
    "%r0 = tensor.pad %a0 low[1, 3] high[0, 5] {\n"
    "^bb0(%i: index, %j: index):\n tensor.yield %a1 : f32\n} : !a0 to !r0",
    [x, np.float32(-1)],
    np.pad(x, ((1, 0), (3, 5)), constant_values=-1),
)
patched = x.copy()
patched[5, 2] = x[2, 5]
add(
    "extract and insert",
    "%i = arith.constant 2 : index\n%j = arith.constant 5 : index\n"
    "%0 = tensor.extract %a0[%i, %j] : !a0\n"
    "%r0 = tensor.insert %0 into %a0[%j, %i] : !a0",
    [x],
    patched,
)
add(
    "dense constant",
    "%c = arith.constant dense<[[1, -2, 3], [4, 5, -6]]> : !a0\n%r0 = arith.muli %a0, %c : !a0",
    [i[:2, :3]],
    i[:2, :3] * np.int32([[1, -2, 3], [4, 5, -6]]),
)
