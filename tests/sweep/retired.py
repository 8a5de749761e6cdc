"""The experimental operators that ONNX dropped in opset 10."""

from .draw import F32, I32, I64, generates


@generates("Affine", "ParametricSoftplus", "Scale", "ScaledTanh")
def curve(d):
    factors = {name: d.pick(0.3, -1.5, 2.0) for name in ("alpha", "beta", "scale")}
    return d.case([d.tensor(d.shape(), F32) * d.vary(1, 1, 30)], **factors)


@generates("ImageScaler")
def image_scaler(d):
    bias = d.form.uniform(-2, 2, d.pick(1, 3, 4, 70)).tolist()
    return d.case([d.tensor([d.size(), len(bias), *d.shape(2)], F32)], scale=d.maybe(0.3), bias=bias)


@generates("Crop")
def crop(d):
    x = d.tensor([*d.shape(2), *d.shape(2, 4, 9)], F32)
    return d.case([x], border=d.ints(4, 0, 2), scale=d.maybe(d.ints(2, 1, 4)))


@generates("DynamicSlice")
def dynamic_slice(d):
    x, dtype = d.tensor(d.shape(d.int(1, 4)), d.dtype()), d.pick(I32, I64)
    axes = d.axes(x.ndim, least=1)
    starts, ends = d.tensor([len(axes)], dtype, -6, 2), d.tensor([len(axes)], dtype, -2, 6)
    return d.case([x, starts, ends, d.maybe(dtype(axes), 0.8)])
