"""Elementwise operators and reductions."""

import platform

import ml_dtypes
import numpy as np

from .draw import BF16, F16, F32, I4, I64, MICROSOFT, U4, code, generates, i64, is_float


def _shape(d):
    return d.shape() if d.chance(0.3) else [*d.shape(d.int(0, 1)), d.size(40, 70)]


@generates("Abs", "BitwiseNot", "Ceil", "Floor", "Identity", "IsInf", "IsNaN", "Neg", "Not", "Reciprocal", "Round")
@generates("Sign", "Sqrt", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Exp", "Log")
@generates("Sin", "Sinh", "Tan", "Tanh", "Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish")
@generates("Relu", "Selu", "Shrink", "Sigmoid", "Softplus", "Softsign", "Swish", "ThresholdedRelu")
@generates("Gelu", "QuickGelu", domain=MICROSOFT)
def unary(d):
    numbers = {name: d.pick(None, 0.3, 1.0, 2.5, -0.7) for name in ("alpha", "beta", "gamma", "bias", "lambd")}
    flags = {"detect_negative": d.flag(), "detect_positive": d.flag(), "approximate": d.pick(None, "none", "tanh")}
    shape, dtype = _shape(d), d.dtype()
    # The CPU provider takes Shrink, and the constants of some activations, through float32.
    x = d.tensor(shape, dtype) if d.op == "Shrink" and not is_float(dtype) else d.edges(shape, dtype)
    return d.case([x], tolerance=1e-6 if d.op in ("Gelu", "Shrink") else None, **numbers, **flags)


def _operands(d, dtypes):
    shape = _shape(d)
    return [d.edges(d.broadcast(shape), dtype) for dtype in dtypes]


@generates("Add", "And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal", "Greater", "GreaterOrEqual", "Less")
@generates("LessOrEqual", "Mul", "Or", "Sub", "Xor", "PRelu")
def binary(d):
    return d.case(_operands(d, [d.dtype()] * 2))


@generates("Max", "Mean", "Min", "Sum")
def variadic(d):
    return d.case(_operands(d, [d.dtype()] * d.int(1, 3)))


@generates("Div", "Mod")
def division(d):
    a, b = _operands(d, [d.dtype()] * 2)
    if not is_float(a.dtype):
        # Both stop a processor.
        a, b = np.maximum(a, np.iinfo(a.dtype).min + 1), np.where(b == 0, 3, b).astype(b.dtype)
    return d.case([a, b], fmod=d.flag())


@generates("BitShift")
def shift(d):
    x = d.edges(_shape(d), d.dtype())
    bits = d.tensor(d.broadcast(x.shape), x.dtype, 0, x.itemsize * 8 + 2)
    return d.case([x, bits], direction=d.pick("LEFT", "RIGHT"))


@generates("Pow")
def power(d):
    base, exponent = _operands(d, [d.dtype(0), d.dtype(1)])
    if d.chance(0.4):
        exponent = d.one(d.pick(0, 1, 2, 3, 4, *[0.5, -1, -0.5, -2] * is_float(exponent.dtype)), exponent.dtype)
    if exponent.dtype == I64:
        # In the CPU provider, those above 2^53 are all even.
        exponent = exponent.astype(np.int32).astype(I64)
    if not is_float(base.dtype):
        # The CPU provider goes through floats, and what does not fit the result is undefined.
        base, exponent = d.tensor(base.shape, base.dtype, 1, 9), d.tensor(exponent.shape, exponent.dtype, -2, 6)
        base = base if is_float(exponent.dtype) else base * d.vary(1, -1)
    return d.case([base, exponent])


@generates("Where")
def where(d):
    return d.case(_operands(d, [np.bool_, *[d.dtype(1)] * 2]))


@generates("Clip")
def clip(d):
    x = d.edges(_shape(d), d.dtype())
    low, high = d.maybe(d.pick(0, 1, 5), 0.7), d.maybe(d.pick(0, 2, 6), 0.7)
    bounds = [bound if bound is None else d.one(bound, x.dtype) for bound in (low, high)]
    return d.case([x, *bounds], min=low and float(low), max=high and float(high))


@generates("Cast", "CastLike")
def cast(d):
    x, to = d.edges(_shape(d), d.dtype("T1")), d.dtype("T2")
    if is_float(x.dtype) and not is_float(to) and to != np.bool_:
        # Out of range, the CPU provider's results are those of x86, and for wide unsigned types its compiler's.
        x = d.mixed(x, [300.7, -300.7, 3e9, 5e9, 1e19] if x.itemsize > 2 else [300.7])
        if to in (np.uint32, np.uint64) or platform.machine().lower() not in ("x86_64", "amd64"):
            x = np.where((x > -1) & (x < ml_dtypes.iinfo(to).max / 1.1), x, 1).astype(x.dtype)
    return d.case([x, np.zeros(d.shape(1), to)], to=code(to))


@generates("BitCast")
def bit_cast(d):
    x = d.edges(_shape(d), d.dtype(without=(np.bool_, I4, U4, F16, BF16)))
    return d.case([x], to=code(d.pick(*[f"{kind}{x.itemsize}" for kind in "iuf"[: 2 + (x.itemsize > 2)]])))


@generates("SwiGLU")
def swiglu(d):
    (gate, value), alpha = d.tensor([2, *_shape(d)], d.pick(F32, F16)), d.pick(1.0, 1.7)
    return d.case([gate, value], alpha=alpha, reference=lambda _: [gate * value / (1 + np.exp(-alpha * gate))])


@generates("BiasGelu", "FastGelu", domain=MICROSOFT)
def biased_gelu(d):
    x = d.edges(d.shape(d.int(1, 3)), d.dtype())
    return d.case([x, d.maybe(d.tensor(x.shape[-1:], x.dtype), 0.8)])


@generates("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin")
@generates("ReduceProd", "ReduceSum", "ReduceSumSquare")
def reduce(d):
    shape, dtype = d.shape(high=4), d.dtype()
    # A logarithm that is truncated to an integer shows the last bit of the CPU provider's approximation.
    dtype = F32 if "Log" in d.op and not is_float(dtype) else dtype
    x = d.tensor(shape, dtype, *{"ReduceLogSum": (1, 9), "ReduceProd": (-2, 2)}.get(d.op, ()))
    if d.op in ("ReduceMax", "ReduceMin"):
        x = d.edges(shape, dtype, nan=False)
    elif is_float(dtype) and d.chance(0.3):
        # Beside an infinity, the CPU provider's ReduceLogSumExp drops a NaN.
        x = d.mixed(x, [np.inf, -np.inf, *[np.nan] * (d.op != "ReduceLogSumExp")], 0.1)
    axes = d.maybe(d.axes(x.ndim or d.int(0, 1), repeats=True), 0.8)
    return d.case([x, i64(axes)], axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.flag())


@generates("ArgMax", "ArgMin")
def arg_extreme(d):
    shape, dtype = d.shape(), d.dtype()
    x = d.ties(shape, dtype) if d.chance() else d.edges(shape, dtype)
    return d.case([x], axis=d.maybe(d.axis(x.ndim), 0.8), keepdims=d.flag(), select_last_index=d.flag())


@generates("CumProd", "CumSum")
def cumulative(d):
    x = d.spiked(d.shape(d.int(1, 3)), d.dtype())
    return d.case([x, d.one(d.axis(x.ndim), d.dtype(1))], exclusive=d.flag(), reverse=d.flag())


@generates("Hardmax", "LogSoftmax", "Softmax")
def softmax(d):
    x = d.ties(d.shape(), d.dtype()) if d.chance(0.3) else d.tensor(d.shape(), d.dtype())
    # The CPU provider loses NaN in Hardmax, and in LogSoftmax of float64.
    is_lax = d.op == "Hardmax" or (d.op, x.dtype) == ("LogSoftmax", np.float64)
    x = d.mixed(x, d.pick([0], [-1e4, 90], *[[-np.inf], [np.nan]] * (not is_lax)), 0.2)
    # The old default, 1, is no axis of a vector. The CPU provider overlooks that if it is empty.
    return d.case([x], axis=d.maybe(d.axis(x.ndim), 1 if x.shape == (0,) else 0.8))


@generates("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(d):
    x, ignored = d.tensor(d.shape(d.int(2, 4), low=1), d.dtype()), d.pick(None, 0, -100, 9)
    targets = d.tensor([x.shape[0], *x.shape[2:]], d.pick(np.int32, I64), 0, x.shape[1] - 1)
    inputs = [x, d.mixed(targets, [ignored or 0]), d.maybe(d.tensor(x.shape[1:2], x.dtype, 0.1, 2))]
    return d.case(inputs, d.int(1, 2), ignore_index=ignored, reduction=d.pick(None, "none", "sum", "mean"))


@generates("Dropout")
def dropout(d):
    inputs = [d.edges(d.shape(), d.dtype()), d.maybe(d.one(0, F32)), d.maybe(d.one(d.chance(), np.bool_))]
    inputs[2] = None if inputs[1] is None else inputs[2]
    return d.case(inputs, d.int(1, 2), ratio=d.maybe(0.3), seed=d.maybe(3))


def _within(low, high):
    def accepts(actual, _):
        assert np.all((low <= actual[0].astype(float)) & (actual[0].astype(float) <= high))

    return accepts


@generates("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(d):
    """`test_ops_random.py` tests the distributions."""
    accepts = _within(2, 3) if "Uniform" in d.op else _within(3, 7)
    attributes = {"low": 2.0, "high": 3.0, "mean": 5.0, "scale": 0.25, "shape": d.ints(d.int(1, 3), 0, 5)}
    dtype = d.maybe(code(d.dtype("T2" if "Like" in d.op else "T")))
    return d.case([d.tensor(d.shape(), F32)], accepts=accepts, dtype=dtype, seed=d.maybe(1.0), **attributes)


@generates("Bernoulli")
def bernoulli(d):
    x, dtype = d.tensor(d.shape(), I64, 0, 1).astype(d.dtype()), d.maybe(d.dtype("T2"))
    # ONNX's function body, which the CPU provider runs, gives 1 with the opposite chance.
    return d.case([x], dtype=dtype and code(dtype), reference=lambda _: [x.astype(dtype or x.dtype)])


@generates("Multinomial")
def multinomial(d):
    x = np.where(np.eye(5)[d.tensor(d.shape(1, low=1), I64, 0, 4)], 2, -np.inf).astype(d.dtype())
    return d.case([x], dtype=d.maybe(code(d.dtype("T2"))), sample_size=d.maybe(d.int(1, 4)))
