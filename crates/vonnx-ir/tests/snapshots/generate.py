"""Writes the models beside this file. No snapshot shows a weight's values, so they are all ones."""

from pathlib import Path

import numpy as np
import onnx


def save(name, text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))


save(
    "decoder-block",
    """(float16[batch, 8, height, width] x, float16[batch, 8, tall, wide] skip) => (float16[batch, 16, ?, ?] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w, b)
        n = GroupNormalization<num_groups = 2>(a, b, b)
        s = Sigmoid(n)
        g = Mul(n, s)
        u = Resize<mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(g, , scales)
        c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(u, w)
        j = Concat<axis = 1>(c, skip)
        y = Conv<group = 16>(j, depthwise)
    }""",
    w=np.ones((8, 8, 3, 3), np.float16),
    b=np.ones(8, np.float16),
    depthwise=np.ones((16, 1, 3, 3), np.float16),
    scales=np.array([1, 1, 2, 2], np.float32),
)
save(
    "int8-layers",
    """(uint8[batch, 8, 5, 5] x) => (int32[batch, 4] y) {
        c = QLinearConv(x, scale, zero, w, scale, signed_zero, scale, zero)
        f = Flatten(c)
        y = MatMulInteger(f, m, zero, signed_zero)
    }""",
    w=np.ones((8, 8, 3, 3), np.int8),
    m=np.ones((72, 4), np.int8),
    scale=np.float32(0.5),
    zero=np.uint8(128),
    signed_zero=np.int8(3),
)
save(
    "capped-attention",
    """(float16[batch, 2, queries, size] q, float16[batch, 2, size, keys] k, float16[batch, 2, keys, size] v,
        bool[batch, 1, 1, keys] hidden) => (float16[batch, 2, queries, size] y) {
        s = MatMul(q, k)
        a = Div(s, cap)
        t = Tanh(a)
        c = Mul(t, cap)
        m = Where(hidden, low, c)
        p = Softmax(m)
        y = MatMul(p, v)
    }""",
    cap=np.float16(32),
    low=np.float16(-1e4),
)
