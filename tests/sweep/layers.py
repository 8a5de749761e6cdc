"""Products, normalisations and recurrent layers."""

import math

import numpy as np

from .draw import F16, F32, F64, I32, MICROSOFT, generates


def product_shapes(d, least_depth=0):
    batch, (rows, columns), depth = d.shape(d.int(0, 2), high=3), d.shape(2, high=9), d.size(least_depth, 9)
    left, right = [*d.broadcast(batch), rows, depth], [*d.broadcast(batch), depth, columns]
    return [[depth] if d.chance(0.15) else shape for shape in (left, right)]


@generates("MatMul")
def matmul(d):
    dtype = d.dtype()
    return d.case([d.spiked(shape, dtype) for shape in product_shapes(d)])


@generates("FusedMatMul", "FusedMatMulActivation", domain=MICROSOFT)
def fused_matmul(d):
    dtype, operands, flags = d.dtype(), [], {}
    left, right = product_shapes(d)
    # The CPU provider misreads a transposed matrix that multiplies a vector.
    for side, shape in zip("AB", [left, right + [1] * (len(right) == 1 < len(left))], strict=True):
        x = d.tensor(shape, dtype)
        flags |= {f"trans{side}": d.flag(), f"transBatch{side}": d.maybe(1, 0.3) if x.ndim > 2 else None}
        x = np.swapaxes(x, -1, -2) if flags[f"trans{side}"] and x.ndim > 1 else x
        operands.append(np.moveaxis(x, -2, 0) if flags[f"transBatch{side}"] else x)
    flags["alpha"] = d.maybe(0.3)
    if d.op == "FusedMatMul":
        return d.case(operands, **flags)
    # The CPU provider has the product and the activation only as two nodes.
    choices = {"Relu": {}, "Tanh": {}, "LeakyRelu": {"alpha": 0.3}, "HardSigmoid": {"alpha": 0.3, "beta": 0.4}}
    choices |= {"Selu": {"alpha": 0.3, "gamma": 1.2}, "Softmax": d.pick({}, {"axis": 0}, {"axis": -1})}
    name = d.pick("Softmax", *choices)

    def reference(on_cpu):
        return [on_cpu(name, [on_cpu("FusedMatMul", operands, MICROSOFT, **flags)], **choices[name])]

    parameters = {f"activation_{key}": value for key, value in choices[name].items()}
    return d.case(operands, reference=reference, activation=name, **parameters, **flags)


@generates("Gemm")
@generates("FusedGemm", domain=MICROSOFT)
def gemm(d):
    (rows, depth, columns), dtype, flags = d.shape(3, high=9), d.dtype(), {"transA": d.flag(), "transB": d.flag()}
    a, b = d.tensor([rows, depth], dtype), d.tensor([depth, columns], dtype)
    return d.case(
        [
            a.T if flags["transA"] else a,
            b.T if flags["transB"] else b,
            d.maybe(d.tensor(d.broadcast([rows, columns]), dtype), 0.8),
        ],
        alpha=d.pick(None, 0.5, 2.0, 0.0),
        beta=d.pick(None, 0.5, -1.0, 0.0),
        activation=d.pick("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Elu", "Softplus", "Softsign", "Selu"),
        activation_alpha=0.3,
        activation_beta=0.4,
        activation_gamma=1.2,
        **flags,
    )


@generates("Einsum")
def einsum(d):
    # An empty operand aborts the CPU provider.
    sizes, batch, dtype = dict(zip("abCd", d.shape(4, 1, 4), strict=True)), d.shape(d.int(0, 2), 1, 3), d.dtype()
    terms, operands, dots = [], [], d.chance(0.3)
    for _ in range(d.pick(1, 2, 2, 3)):
        letters = [d.pick(*sizes) for _ in range(d.int(0, 3))]
        at = d.int(0, len(letters))
        terms.append("".join([*letters[:at], "..." * dots, *letters[at:]]))
        shape = [sizes[letter] for letter in letters]
        operands.append(d.tensor([*shape[:at], *[d.vary(size, size, 1) for size in batch] * dots, *shape[at:]], dtype))
    kept = [letter for letter in d.form.permutation(list(sizes)) if letter in "".join(terms) and d.chance()]
    return d.case(
        operands, tolerance=5e-5, equation=", ".join(terms) + d.pick("", *[f"->{'...' * dots}{''.join(kept)}"] * 3)
    )


@generates("Det")
@generates("Inverse", domain=MICROSOFT)
def determinant(d):
    side = d.size(0, 5)
    x = d.tensor([*d.shape(d.int(0, 2)), side, side], F32) + 3 * np.eye(side, dtype=F32)[d.data.permutation(side)]
    x = x.astype(d.dtype())
    if d.op == "Det":
        return d.case([x], tolerance=1e-4)
    # This keeps the matrices far from singular, and they still need pivoting.
    x = x + 20 * np.eye(side, dtype=x.dtype)[d.data.permutation(side)]
    return d.case([x / 16], reference=lambda _: [np.linalg.inv((x / 16).astype(F64)).astype(x.dtype)])


def _epsilon(d):
    return d.pick(None, 1e-3, 0.5)


@generates("BatchNormalization")
def batch_norm(d):
    x, spatial = d.tensor(d.shape(d.int(1, 4)), d.dtype()), d.flag() if d.opset < 9 else None
    shape = (x.shape[1:] if spatial == 0 else x.shape[1:2]) or [1]
    parameters = [d.tensor(shape, x.dtype, 0.5, 2) for _ in range(4)]
    trains = d.opset >= 14 and d.chance(0.3)
    attributes = {"spatial": spatial, "training_mode": int(trains), "momentum": d.maybe(0.7), "epsilon": _epsilon(d)}
    return d.case([x, *parameters], 3 if trains else 1, tolerance=1e-4, **attributes)


@generates("GroupNormalization", "InstanceNormalization")
def group_norm(d):
    groups = d.int(1, 3)
    x = d.tensor([d.size(), groups * d.size(1, 3), *d.shape(d.int(1, 3), 2)], d.dtype())
    parameters = [d.tensor(x.shape[1:2], x.dtype) for _ in range(2)]
    return d.case([x, *parameters], tolerance=1e-4, num_groups=groups, epsilon=_epsilon(d))


@generates("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(d):
    x = d.spiked([*d.shape(d.int(0, 3)), d.size(3, 9)], d.dtype())
    axis = d.maybe(d.axis(x.ndim))
    inner = x.shape[-1 if axis is None else axis :]
    shapes = [d.pick(inner, inner, d.broadcast(x.shape), [math.prod(inner)]) for _ in range(2)]
    inputs = [x, d.tensor(shapes[0], x.dtype), d.maybe(d.tensor(shapes[1], x.dtype))]
    outputs = d.pick(1, 1, 3, [True, False, True])
    return d.case(
        inputs, 1 if outputs == 3 and np.isinf(x).any() else outputs, tolerance=1e-4, axis=axis, epsilon=_epsilon(d)
    )


@generates("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_norm(d):
    x = d.tensor([*d.shape(d.int(1, 2)), d.size(3, 9)], d.dtype())
    skip = d.tensor(d.pick(x.shape, x.shape, x.shape[-2:], (1, *x.shape[-2:])), x.dtype)
    gain, *biases = (d.tensor(x.shape[-1:], x.dtype) for _ in range(3))
    outputs = d.pick(1, 4, [True, False, False, True])
    return d.case([x, skip, gain, *map(d.maybe, biases)], outputs, tolerance=1e-4, epsilon=_epsilon(d))


@generates("LpNormalization", "MeanVarianceNormalization")
def other_norms(d):
    x = d.tensor(d.shape(d.int(1, 5), 2), d.dtype())
    x = x * d.vary(1, 1, 1, 0) if d.op == "LpNormalization" else x
    axes = d.maybe(d.axes(x.ndim, least=1, repeats=True), 0.7)
    flags = {"across_channels": d.flag(), "normalize_variance": d.flag()}
    return d.case([x], tolerance=1e-4, axis=d.maybe(d.axis(x.ndim)), p=d.pick(None, 1, 2), axes=axes, **flags)


@generates("LRN")
def local_response_norm(d):
    numbers = {name: d.maybe(0.6) for name in ("alpha", "beta", "bias")}
    return d.case([d.tensor(d.shape(d.pick(3, 4, 4, 5)), d.dtype())], size=d.int(1, 7), **numbers)


def embedding_inputs(d, table):
    """The ids, the segments, three tables, the gain, the bias and the mask. `table` makes a tensor of a shape."""
    shape, width, has_segments = d.shape(2, 1), d.size(3, 9), d.chance()
    ids, segments = d.tensor(shape, I32, 0, 6), d.tensor(shape, I32, 0, 1) if has_segments else None
    tables = [table([7, width]), table([6, width]), table([2, width]) if has_segments else None]
    return [ids, segments, *tables, table([width]), table([width]), d.maybe(d.tensor(shape, I32, 0, 1))]


@generates("EmbedLayerNormalization", domain=MICROSOFT)
def embed(d):
    inputs = embedding_inputs(d, lambda shape: d.tensor(shape, F32))
    positions = d.maybe(d.tensor([d.pick(1, len(inputs[0])), inputs[0].shape[1]], I32, 0, 5))
    return d.case([*inputs, positions], d.int(1, 3), tolerance=1e-4, epsilon=_epsilon(d), mask_index_type=d.flag())


# The CPU provider has no kernels for the next three.


@generates("BiasAdd", "BiasSplitGelu", domain=MICROSOFT)
def biased(d):
    x = d.tensor([*d.shape(2), 2 * d.size(1)], d.pick(F32, F16))
    bias, skip = d.tensor(x.shape[2:], x.dtype), d.tensor(x.shape, x.dtype)
    if d.op == "BiasAdd":
        return d.case([x, bias, skip], reference=lambda _: [x + bias + skip])
    values, gates = np.split(x + bias, 2, -1)
    return d.case([x, bias], reference=lambda on_cpu: [values * on_cpu("Gelu", [gates])])


@generates("GroupNorm", "SkipGroupNorm", domain=MICROSOFT)
def fused_group_norm(d):
    groups, silu, is_last = d.int(1, 3), d.int(0, 1), d.op == "SkipGroupNorm" or d.chance()
    x = d.tensor([*d.shape(3, 2), groups * d.size(1, 4)], F32)
    gain, shift, bias = d.tensor([3, x.shape[3]], F32)
    skip = d.tensor(d.pick(x.shape, (len(x), 1, 1, x.shape[3])), F32)
    total = x + skip + bias if d.op == "SkipGroupNorm" else x

    def reference(on_cpu):
        y = on_cpu("GroupNormalization", [np.moveaxis(total, 3, 1), gain, shift], num_groups=groups)
        y = y / (1 + np.exp(-y)) if silu else y
        return [np.moveaxis(y, 1, 3) if is_last else y]

    inputs = [x if is_last else np.moveaxis(x, 3, 1), gain, shift, skip, bias]
    return d.case(
        inputs, tolerance=1e-4, reference=reference, groups=groups, activation=silu, channels_last=int(is_last)
    )


ACTIVATIONS = ["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "Affine", "Elu", "HardSigmoid", "LeakyRelu"]


@generates("GRU", "LSTM", "RNN")
def recurrent(d):
    gates, functions = {"GRU": (3, 2), "LSTM": (4, 3), "RNN": (1, 1)}[d.op]
    direction, size, dtype = d.pick(None, "forward", "reverse", "bidirectional"), d.int(1, 5), d.dtype()
    # An empty input aborts the CPU provider.
    ways, (steps, batch, features) = 1 + (direction == "bidirectional"), d.shape(3, 1, 4)
    shapes = [[steps, batch, features], [ways, gates * size, features], [ways, gates * size, size]]
    shapes += map(d.maybe, [[ways, 2 * gates * size], None, [ways, batch, size], [ways, batch, size], [ways, 3 * size]])
    inputs = [shape and d.tensor(shape, dtype, -0.7, 0.7) for shape in shapes]
    inputs[4] = d.maybe(d.tensor([batch], I32, 0, steps))
    names = d.maybe([d.pick(*ACTIVATIONS, "ScaledTanh", "ThresholdedRelu") for _ in range(ways * functions)], 0.4)
    # The CPU provider's default for the parameters of these three is 0.
    share = 1 if {"Affine", "ScaledTanh", "ThresholdedRelu"} & set(names or []) else 0.5
    alphas, betas = (names and d.maybe(d.form.uniform(0.1, 0.9, len(names)).tolist(), share) for _ in range(2))
    return d.case(
        inputs,
        d.pick(3, 3, 1, [False, True]),
        tolerance=1e-4,
        hidden_size=size,
        direction=direction,
        activations=names,
        activation_alpha=alphas,
        activation_beta=betas,
        clip=d.maybe(0.5, 0.3),
        input_forget=d.flag(),
        linear_before_reset=d.flag(),
    )
