"""Operators on quantised tensors."""

import numpy as np

from .draw import BF16, F16, F32, I4, I8, I32, I64, MICROSOFT, U4, U8, code, generates
from .layers import embedding_inputs, product_shapes
from .windows import convolution_shapes, sliding


def _scale(d, shape=None, dtype=F32):
    """Powers of two keep results exact, and put many on a half."""
    shape = d.pick((), (), (1,)) if shape is None else shape
    return np.asarray(2.0 ** d.tensor(shape, I64, -5, -2)).astype(dtype)


def _zero(d, dtype, shape=None):
    return d.bytes(d.pick((), (), (1,)) if shape is None else shape, dtype)


def _weights(d, shape, dtype):
    """Without VNNI, the CPU provider saturates the sum of two products at 16 bits."""
    return d.tensor(shape, dtype, -63, 63)


def _within_a_step(actual, expected):
    """The CPU provider rounds some halves the other way, or approximates in fixed point."""
    assert np.abs(actual[0].astype(I64) - expected[0]).max(initial=0) <= 1


@generates("DequantizeLinear", "QuantizeLinear")
@generates("DequantizeLinear", "QuantizeLinear", domain=MICROSOFT)
def linear(d):
    shape, stored = d.pick(d.shape(), [*d.shape(d.int(0, 2)), d.size(100, 200)]), d.dtype(2)
    # The CPU provider has no division in bfloat16, and one in float32 cannot stand in for it.
    real = d.pick(F32, F16, d.dtype(1, without=[I32, *[BF16] * (d.opset >= 23)]))
    axis, block, parameters = d.maybe(d.axis(len(shape)), 0.8), None, d.pick((), (1,))
    if axis is not None and shape and d.chance(0.6):
        block, parameters = d.maybe(d.int(1, 3)) if d.opset >= 21 else None, list(shape)
        parameters[axis] = -(-shape[axis] // (block or 1))
        parameters = parameters if block else [shape[axis]]
    scale = _scale(d, parameters, real) if d.chance() else d.tensor(parameters, real, 0.01, 0.1)
    zero = None if stored == I32 else d.maybe(_zero(d, stored, parameters), 0.8)
    if d.op == "DequantizeLinear":
        return d.case([d.bytes(shape, stored), scale, zero], axis=axis, block_size=block)
    x = d.mixed(d.edges(shape, real), np.arange(-9, 9) / 64)
    return d.case([x, scale, zero], axis=axis, block_size=block, output_dtype=d.maybe(code(stored)))


@generates("DynamicQuantizeLinear")
def dynamic(d):
    return d.case([d.tensor(d.shape(), F32, *d.vary((-3, 3), (1, 2), (-2, -1), (0, 0)))], 3)


def _product(d):
    """Both operands, each with its scale and zero point. With no terms to sum, the CPU provider writes nothing."""
    (left, right), (left_type, right_type) = product_shapes(d, 1), d.pick((U8, U8), (U8, I8), (I8, I8), (I8, U8))
    columns = d.pick(None, right[-1:] if len(right) == 2 else [*right[:-2], 1, right[-1]]) if len(right) > 1 else None
    return (
        (d.bytes(left, left_type), _scale(d), _zero(d, left_type)),
        (_weights(d, right, right_type), _scale(d, columns), _zero(d, right_type, columns)),
    )


@generates("MatMulInteger", "QLinearMatMul")
@generates("DynamicQuantizeMatMul", "MatMulIntegerToFloat", domain=MICROSOFT)
def matmul(d):
    (a, a_scale, a_zero), (b, b_scale, b_zero) = _product(d)
    if d.op == "QLinearMatMul":
        return d.case([a, a_scale, a_zero, b, b_scale, b_zero, _scale(d) * 16, _zero(d, a.dtype)])
    zeros, bias = [d.maybe(a_zero), d.maybe(b_zero)], d.maybe(d.tensor(b.shape[-1:], F32)) if b.ndim > 1 else None
    if d.op == "DynamicQuantizeMatMul":
        return d.case([d.tensor(a.shape, F32), b, b_scale, zeros[1], bias])
    scales = [b_scale, a_scale] if zeros[1] is None and d.chance() else [a_scale, b_scale]
    return d.case([a, b, *zeros] if d.op == "MatMulInteger" else [a, b, *scales, *zeros, bias])


@generates("QGemm", domain=MICROSOFT)
def gemm(d):
    (rows, depth, columns), (left, right) = d.shape(3, 1, 9), d.pick((U8, U8), (U8, I8), (I8, I8))
    flags, each = {"transA": d.flag(), "transB": d.flag()}, d.pick((), [columns])
    a, b = d.bytes([rows, depth], left), _weights(d, [depth, columns], right)
    inputs = [a.T if flags["transA"] else a, _scale(d), _zero(d, left)]
    inputs += [b.T if flags["transB"] else b, _scale(d, each), _zero(d, right, each)]
    inputs += [d.maybe(d.tensor(d.broadcast([rows, columns]), I32, -999, 999))]
    return d.case(inputs + d.pick([], [_scale(d) * 16, _zero(d, left)]), alpha=d.maybe(0.5), **flags)


@generates("ConvInteger", "QLinearConv")
def conv(d):
    (x, weights, attributes), (left, right) = convolution_shapes(d), d.pick((U8, U8), (U8, I8), (I8, I8))
    x, each, weights = d.bytes(x, left), d.pick(None, weights[:1]), _weights(d, weights, right)
    zero = np.full(each or (), d.vary(0, 0, 5), right)
    if d.op == "ConvInteger":
        return d.case([x, weights, d.maybe(_zero(d, left)), d.maybe(zero)], **attributes)
    inputs = [x, _scale(d), _zero(d, left), weights, _scale(d, each), zero, _scale(d) * 16, _zero(d, left)]
    return d.case([*inputs, d.maybe(d.tensor([len(weights)], I32, -999, 999))], **attributes)


def _operand(d, shape, dtype, share=1):
    return [d.bytes(shape, dtype), _scale(d), d.maybe(_zero(d, dtype), share)]


@generates("QLinearAdd", "QLinearMul", "QLinearWhere", domain=MICROSOFT)
def binary(d):
    # A condition that is broadcast crashes the CPU provider.
    shape, share = (d.shape(d.int(1, 3), 2), 1) if d.op == "QLinearWhere" else (d.shape(), 0.8)
    dtype = d.pick(U8, I8)
    a, b, result = (_operand(d, d.broadcast(shape), dtype, share) for _ in range(3))
    condition = [d.tensor(shape, np.bool_)] * (d.op == "QLinearWhere")
    case = d.case([*condition, *a, *b, *result[1:]], accepts=_within_a_step)
    # So does a mixture of constants and inputs among the scales and zero points.
    case.alike = (2, 3, 5, 6, 7, 8) if d.op == "QLinearWhere" else ()
    return case


@generates("QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax", domain=MICROSOFT)
def unary(d):
    shape, dtype = d.shape(d.int(3, 4)), d.pick(U8, I8)
    result = [F32(1 / 256), dtype(np.iinfo(dtype).min)] if d.op == "QLinearSoftmax" else [_scale(d), _zero(d, dtype)]
    attributes = {"alpha": d.maybe(0.25), "channels_last": d.int(0, 1), "axis": d.maybe(d.axis(len(shape)))}
    return d.case(
        [*_operand(d, shape, dtype, 0.8), *result], accepts=_within_a_step, opset=d.pick(11, 13), **attributes
    )


@generates("QLinearAveragePool", domain=MICROSOFT)
def average_pool(d):
    rank, dtype, is_last = d.pick(1, 2, 2, 3), d.pick(U8, I8), d.flag()
    x, *parameters = _operand(d, [*d.shape(2, 1, 3), *d.shape(rank, 3, 9)], dtype, 0.8)
    inputs = [np.moveaxis(x, 1, -1) if is_last else x, *parameters, _scale(d), d.maybe(_zero(d, dtype), 0.8)]
    flags = {"ceil_mode": d.flag(), "count_include_pad": d.flag(), "channels_last": is_last}
    return d.case(inputs, accepts=_within_a_step, **flags, **sliding(d, rank))


@generates("QLinearConcat", domain=MICROSOFT)
def concat(d):
    shape, dtype = d.shape(d.int(1, 3)), d.pick(U8, I8)
    parts = [tensor for _ in range(d.int(1, 3)) for tensor in _operand(d, shape, dtype)]
    return d.case([_scale(d), _zero(d, dtype), *parts], axis=d.axis(len(shape)))


@generates("QEmbedLayerNormalization", domain=MICROSOFT)
def embed(d):
    dtype = d.pick(U8, I8)
    inputs = embedding_inputs(d, lambda shape: d.bytes(shape, dtype))
    scales = [None if table is None else _scale(d) for table in inputs[2:7]]
    zeros = [None if table is None else _zero(d, dtype) for table in inputs[2:7]]
    return d.case([*inputs, *scales, *zeros], 2, tolerance=1e-4, epsilon=d.maybe(0.1))


@generates("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(d):
    bits, block, depth, columns = d.pick(2, 4, 4, 8), d.pick(16, 32, 128), d.pick(7, 16, 40, 64, 160), d.int(1, 20)
    blocks, dtype = -(-depth // block), d.pick(F32, F32, F16)
    zeros = d.pick(None, d.bytes([columns, -(-blocks * bits // 8)], U8), d.tensor([columns, blocks], dtype, 0, 3))
    # The tolerance of f16 is for factors of about 1, and weights are rounded to f16 on matrix units.
    scale = 0.1 / 16 if bits == 8 and dtype == F16 else 0.1
    parameters = [d.tensor([columns, blocks], dtype, -scale, scale), zeros]
    parameters = [x.ravel() if x is not None and d.chance() else x for x in parameters]
    inputs = [d.tensor([*d.shape(d.int(0, 2)), depth], dtype), d.bytes([columns, blocks, block * bits // 8], U8)]
    bias = d.maybe(d.tensor([columns], dtype))
    return d.case([*inputs, *parameters, None, bias], tolerance=1e-4, K=depth, N=columns, bits=bits, block_size=block)


@generates("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(d):
    block, depth, columns = d.pick(16, 64, 256), d.pick(7, 16, 40, 160), d.int(1, 20)
    x = d.tensor([*d.shape(d.int(0, 2)), depth], F32)
    inputs = [x, d.bytes([-(-depth * columns // 2)], U8), d.tensor([-(-depth * columns // block)], F32, 0.1, 1)]
    return d.case(inputs, K=depth, N=columns, block_size=block, quant_type=d.int(0, 1), transB=d.maybe(1))


@generates("DynamicQuantizeLSTM", domain=MICROSOFT)
def lstm(d):
    direction, size, dtype = d.pick(None, "reverse", "bidirectional"), d.int(1, 5), d.pick(U8, I8)
    ways, (steps, batch, features) = 1 + (direction == "bidirectional"), d.shape(3, 1, 4)
    shapes = [[ways, 8 * size], None, [ways, batch, size], [ways, batch, size], [ways, 3 * size]]
    x, *rest = (
        shape and d.tensor(shape, F32, -0.7, 0.7) for shape in [[steps, batch, features], *map(d.maybe, shapes)]
    )
    rest[1], each = d.maybe(d.tensor([batch], I32, 1, steps)), d.pick([ways], [ways, 4 * size])
    stored, zero = [_weights(d, [ways, depth, 4 * size], dtype) for depth in (features, size)], 30 * (dtype == U8)
    scales = [d.tensor(each, F32, 0.004, 0.012) for _ in stored]
    inputs = [x, *stored, *rest, scales[0], np.full(each, zero, dtype), scales[1], np.full(each, zero, dtype)]
    attributes = {"hidden_size": size, "direction": direction, "clip": d.maybe(0.5, 0.3), "input_forget": d.flag()}
    if d.chance():
        # The CPU provider also rounds the input and each state to 8 bits.
        return d.case(inputs, 3, tolerance=1e-2, **attributes)
    weights = [
        (w.astype(F32) - zero).swapaxes(1, 2) * s.reshape(ways, -1, 1) for w, s in zip(stored, scales, strict=True)
    ]
    return d.case(inputs, reference=lambda on_cpu: [on_cpu("LSTM", [x, *weights, *rest], **attributes)], **attributes)


@generates("GatherBlockQuantized", domain=MICROSOFT)
def gather(d):
    dtype, shape, block = d.pick(U8, I4, U4), d.shape(d.int(2, 3), 1), d.pick(16, 32)
    bits = d.pick(2, 4, 8) if dtype == U8 else 4
    gathered, quantized = (0, -1) if dtype == U8 else (d.axis(len(shape)), d.axis(len(shape)))
    shape[quantized], blocks = d.vary(16, 40, 96), list(shape)
    blocks[quantized] = -(-shape[quantized] // block)
    packed = [[*sizes[:-1], -(-sizes[-1] * bits // 8)] if dtype == U8 else sizes for sizes in (shape, blocks)]
    indices = d.tensor(d.shape(d.int(0, 2)), d.pick(I32, I64), -shape[gathered], shape[gathered] - 1)
    inputs = [
        d.bytes(packed[0], dtype),
        indices,
        d.tensor(blocks, d.pick(F32, F16)),
        d.maybe(d.bytes(packed[1], dtype)),
    ]
    return d.case(inputs, bits=bits, block_size=block, gather_axis=gathered, quantize_axis=quantized)
