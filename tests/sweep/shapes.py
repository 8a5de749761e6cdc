"""Operators that make or rearrange tensors."""

import numpy as np
from onnx import numpy_helper

from .draw import F32, I32, I64, code, generates, i64, is_float


def _data(d, rank=None, low=0):
    return d.edges(d.shape(rank, low), d.dtype())


@generates("Concat")
def concat(d):
    shape, dtype = d.shape(d.int(1, 3)), d.dtype()
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.int(1, 4)):
        shape[axis] = d.vary(0, 1, 2, 5)
        # PyTorch lets an empty tensor of any shape take part.
        parts.append(d.edges(d.pick(*[shape] * 5, [0], [0] * len(shape)), dtype))
    if not any(part.size for part in parts):
        parts = [part for part in parts if part.ndim == len(shape)] or parts
    return d.case(parts, axis=axis)


@generates("ConstantOfShape")
def constant_of_shape(d):
    value = numpy_helper.from_array(d.edges([1], d.dtype("T2")))
    return d.case([i64(d.shape()) if d.chance(0.9) else I64(d.size())], value=d.maybe(value, 0.8))


@generates("Expand")
def expand(d):
    shape = d.shape()
    target = i64(d.broadcast(shape))
    return d.case([d.edges(d.broadcast(shape), d.dtype()), target[0] if target.size == 1 and d.chance() else target])


@generates("Flatten")
def flatten(d):
    x = _data(d)
    return d.case([x], axis=d.maybe(d.int(-x.ndim, x.ndim), 0.8))


@generates("Shape", "Size", "OptionalGetElement", "OptionalHasElement")
def measure(d):
    return d.case(
        [d.edges(d.shape(), d.pick(F32, I64, np.bool_))], start=d.maybe(d.int(-5, 5)), end=d.maybe(d.int(-5, 5))
    )


@generates("Range")
def range_(d):
    dtype = d.dtype()
    start, delta = d.vary(0, 3, -7, 100), d.vary(1, 2, -1, -3, *[0.1, 0.25, -0.3] * is_float(dtype))
    limit = start + delta * d.vary(0, 1, 7, 10, 30, -2) + d.vary(0, 0, 1)
    return d.case([d.one(value, dtype) for value in (start, limit, delta)])


@generates("Reshape")
def reshape(d):
    x = _data(d)
    cut = d.int(0, x.ndim)
    target = d.pick([*x.shape[::-1]], [*x.shape[:cut], int(np.prod(x.shape[cut:]))], [1, *x.shape], [*x.shape])
    target = [d.vary(size, size, 0) if x.shape[at : at + 1] == (size,) else size for at, size in enumerate(target)]
    if target and d.chance(0.6):
        target[d.axis(len(target))] = -1
    return d.case([x, i64(target)], allowzero=d.maybe(1, 0.3))


@generates("Slice")
def slice_(d):
    x, dtype = _data(d, d.int(1, 4)), d.pick(I32, I64, I64)
    axes, info = d.axes(x.ndim, least=1), np.iinfo(dtype)
    far = [info.min, info.min + 1, info.max, info.max - 1, 2**31 - 1, -(2**31)]
    starts, ends = (d.mixed(d.tensor([len(axes)], dtype, -6, 6), far, share) for share in (0.2, 0.5))
    steps = d.mixed(np.ones(len(axes), dtype), [-1, -1, -1, -2, 2, 3, -3, 2**31 - 1, -(2**31)], 0.7)
    if d.opset < 10:
        return d.case([x], starts=starts.tolist(), ends=ends.tolist(), axes=d.maybe(axes, 0.8))
    return d.case([x, starts, ends, d.maybe(np.array(axes, dtype), 0.8), d.maybe(steps, 0.8)])


@generates("Split")
def split(d):
    shape, parts = d.shape(d.int(1, 3)), d.int(1, 4)
    axis, sizes = d.axis(len(shape)), d.ints(parts, 0, 3)
    given = d.pick(sizes, sizes, None, None, [])
    shape[axis] = sum(sizes) if given else parts * d.size(0, 3) + d.vary(0, 0, 1, 2)
    inputs = [d.edges(shape, d.dtype()), i64(given) if d.opset >= 13 else None]
    return d.case(inputs, parts, axis=axis, split=given, num_outputs=parts if given is None else None)


@generates("Squeeze")
def squeeze(d):
    shape = d.shape()
    axes = d.axes(len(shape), repeats=True)
    for axis in axes:
        shape[axis] = 1
    axes = d.maybe(axes, 0.8)
    return d.case([d.edges(shape, d.dtype()), _vector_or_scalar(d, axes)], axes=axes)


@generates("Unsqueeze")
def unsqueeze(d):
    rank = d.int(1, 5)
    axes = d.axes(rank)
    return d.case([_data(d, rank - len(axes)), _vector_or_scalar(d, axes)], axes=axes)


def _vector_or_scalar(d, values):
    return d.one(values[0], I64) if values and len(values) == 1 else i64(values)


@generates("Tile")
def tile(d):
    x = _data(d)
    return d.case([x, i64(d.shape(x.ndim, high=3))])


@generates("Transpose")
def transpose(d):
    x = _data(d)
    return d.case([x], perm=d.maybe(d.form.permutation(x.ndim).tolist(), 0.8))


@generates("Pad")
def pad(d):
    x, mode = _data(d), d.pick(None, "constant", "reflect", "edge", "wrap")
    axes = d.maybe(d.axes(x.ndim, repeats=True)) if d.opset >= 18 else None
    count = 2 * (x.ndim if axes is None else len(axes))
    amounts = d.mixed(np.zeros(count, I64), d.pick([1, 2], [-1, 1, 2], [1, 3, 8]), 0.5)
    if d.opset < 11:
        return d.case([x], mode=mode, pads=amounts.tolist(), value=d.maybe(1.5))
    return d.case(
        [x, amounts.reshape(d.pick(-1, -1, -1, (1, count))), d.maybe(d.one(1, x.dtype)), i64(axes)], mode=mode
    )


@generates("CenterCropPad")
def center_crop_pad(d):
    x = _data(d, d.int(1, 3), low=1)
    axes = d.maybe(d.axes(x.ndim, least=1))
    return d.case([x, np.array(d.shape(len(axes or x.shape), 1, 8), d.dtype(1))], axes=axes)


@generates("DepthToSpace", "SpaceToDepth")
def blocks(d):
    side = d.int(1, 3)
    factors = [1, side * side, 1, 1] if d.op == "DepthToSpace" else [1, 1, side, side]
    x = d.edges(np.multiply(d.shape(4, high=3), factors), d.dtype())
    return d.case([x], blocksize=side, mode=d.pick(None, "DCR", "CRD"))


@generates("EyeLike")
def eye_like(d):
    return d.case([_data(d, 2)], k=d.maybe(d.int(-6, 6)), dtype=d.maybe(code(d.dtype("T2"))))


@generates("Trilu")
def trilu(d):
    return d.case([_data(d, d.int(2, 4)), d.maybe(d.one(d.vary(0, 1, -1, 3, -9, 2**40), I64))], upper=d.flag())
