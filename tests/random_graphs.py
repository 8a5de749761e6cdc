"""Seeded random graphs with dynamic shapes.

Each step proposes a few nodes on values that exist. They are kept if the CPU provider runs them at every one of the
graph's input shapes and the results are tame, so a proposal need not know whether it is valid.
"""

import dataclasses
import functools

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from harness import cpu_session, make_model

SIZES = [1, 1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 32, 33, 64, 129]
MOST_ELEMENTS = 60_000
SHAPES_A_GRAPH = 3
STEPS = []


@dataclasses.dataclass
class Value:
    name: str
    arrays: list
    """Its contents for each feed, in f32."""
    is_exact: bool
    """No rounding has touched it, so that a comparison of it has one right answer."""
    scale: float
    """The largest magnitude on the way to it, against which its error is judged."""

    @property
    def shape(self):
        return self.arrays[0].shape

    @property
    def rank(self):
        return len(self.shape)


class UnfitError(Exception):
    """The step does not apply to the value that it was given."""


def need(condition):
    if not condition:
        raise UnfitError


class Graph:
    def __init__(self, seed, steps):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.values, self.inputs, self.names = [], {}, [], [], 0
        self.add_inputs()
        for _ in range(20 * steps):
            if len(self.values) >= len(self.inputs) + steps:
                break
            self.try_step(self.pick(STEPS))
        read = {name for node in self.nodes for name in node.input}
        results = self.values[len(self.inputs) :]
        self.outputs = [value for value in results if value.name not in read or self.chance(0.1)]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def integers(self, low, high, count):
        return [int(value) for value in self.rng.integers(low, high + 1, count)]

    def noise(self, shape, spread=1.0):
        """Numbers that f16 holds exactly."""
        return np.asarray(self.rng.normal(0, spread, shape), np.float16).astype(np.float32)

    def recent(self):
        return self.values[-min(int(self.rng.geometric(0.6)), len(self.values))]

    def fixed_size(self, x, axis):
        need(-x.rank <= axis < x.rank and len({array.shape[axis] for array in x.arrays}) == 1)
        return x.shape[axis]

    def axis(self, x):
        need(x.rank > 0)
        return int(self.rng.integers(-x.rank, x.rank))

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def constant(self, array, dtype=None):
        name = self.name()
        self.constants[name] = np.asarray(array, dtype)
        return name

    def ints(self, values):
        return self.constant(values, np.int64)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        inputs = [value.name if isinstance(value, Value) else value for value in inputs]
        self.nodes.append(helper.make_node(op_type, inputs, names, name=names[0], **attributes))
        return names[0] if outputs == 1 else names

    def add_inputs(self):
        rank = self.pick([1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5])
        while True:
            sizes = np.array([[self.pick(SIZES) for _ in range(rank)] for _ in range(SHAPES_A_GRAPH)])
            is_fixed = self.rng.random(rank) < 0.6
            sizes[:, is_fixed] = sizes[0, is_fixed]
            if sizes.prod(axis=1).max() <= MOST_ELEMENTS // 4:
                break
        for _ in range(self.pick([1, 2, 2, 3])):
            is_kept = self.rng.random(rank) < (0.75 if self.values else 1)
            arrays = [self.noise(np.where(is_kept, shape, 1)) for shape in sizes]
            self.values.append(Value(self.name(), arrays, True, 4.0))
        self.inputs = list(self.values)

    def try_step(self, step):
        first = len(self.nodes)
        try:
            name = step(self, self.recent())
            read = {name for node in self.nodes[first:] for name in node.input}
            operands = [value for value in self.values if value.name in read]
            session = cpu_session(self.model(np.float32, self.nodes[first:], operands, [name]))
            arrays = [session.run(None, feed)[0] for feed in self.feeds(np.float32, operands)]
            need(all(array.size <= MOST_ELEMENTS and np.all(np.abs(array) < 1000) for array in arrays))
            need(all(array.size for array in arrays) or step.may_be_empty)
        except (UnfitError, *ORT_ERRORS):
            del self.nodes[first:]
            return
        scale = max([float(np.abs(array).max(initial=0)) for array in arrays] + [value.scale for value in operands])
        self.values.append(Value(name, arrays, step.is_exact and all(value.is_exact for value in operands), scale))

    def feeds(self, dtype, inputs=None):
        values = self.inputs if inputs is None else inputs
        return [{value.name: value.arrays[index].astype(dtype) for value in values} for index in range(SHAPES_A_GRAPH)]

    def model(self, dtype, nodes=None, inputs=None, outputs=None):
        nodes = self.nodes if nodes is None else nodes
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

        def declare(value):
            sizes = zip(*(array.shape for array in value.arrays), strict=True)
            shape = [size[0] if len(set(size)) == 1 else None for size in sizes]
            return helper.make_tensor_value_info(value.name, element, shape)

        def typed(name):
            array = self.constants[name]
            return numpy_helper.from_array(array.astype(dtype) if array.dtype == np.float32 else array, name)

        read = {name for node in nodes for name in node.input}
        graph = helper.make_graph(
            nodes,
            "random",
            [declare(value) for value in (self.inputs if inputs is None else inputs)],
            [helper.make_tensor_value_info(name, element, None) for name in outputs or [v.name for v in self.outputs]],
            [typed(name) for name in self.constants if name in read],
        )
        return make_model(graph)


_state = ort.capi.onnxruntime_pybind11_state
ORT_ERRORS = (_state.Fail, _state.InvalidArgument, _state.InvalidGraph, _state.RuntimeException, _state.NotImplemented)


def step(function=None, *, is_exact=False, may_be_empty=False, weight=1):
    if function is None:
        return functools.partial(step, is_exact=is_exact, may_be_empty=may_be_empty, weight=weight)
    function.is_exact, function.may_be_empty = is_exact, may_be_empty
    STEPS.extend([function] * weight)
    return function


def partner(g, x):
    """Another value, or a constant that broadcasts along whichever axes vary."""
    if g.chance(0.6):
        return g.pick(g.values)
    sizes = [set(size) for size in zip(*(array.shape for array in x.arrays), strict=True)]
    shape = [size.pop() if len(size) == 1 and g.chance(0.5) else 1 for size in sizes]
    return g.constant(g.noise(shape[g.rng.integers(x.rank + 1) :]))


@step(weight=3)
def smooth(g, x):
    return g.op(g.pick(["Tanh", "Sigmoid", "Erf", "Gelu", "Sin", "Cos", "Atan", "Softplus", "HardSwish", "Elu"]), x)


@step(is_exact=True, may_be_empty=True, weight=2)
def piecewise(g, x):
    return g.op(g.pick(["Relu", "Abs", "Neg"]), x) if g.chance(0.5) else g.op(g.pick(["Max", "Min"]), x, partner(g, x))


@step(may_be_empty=True, weight=6)
def arithmetic(g, x):
    operands = [x, partner(g, x)][:: g.pick([1, -1])]
    if g.chance(0.15):
        return g.op("Div", operands[0], g.op("Add", g.op("Abs", operands[1]), g.constant(1, np.float32)))
    return g.op(g.pick(["Add", "Add", "Sub", "Mul"]), *operands)


@step(is_exact=True)
def choose(g, x):
    decider = g.pick([value for value in g.values if value.is_exact])
    condition = g.op(g.pick(["Less", "GreaterOrEqual"]), decider, g.constant(g.noise([])))
    return g.op("Where", condition, x, partner(g, x))


@step(is_exact=True)
def through_integers(g, x):
    need(x.is_exact)
    whole = g.op("Cast", g.op(g.pick(["Floor", "Round"]), x), to=g.pick([TensorProto.INT32, TensorProto.INT64]))
    return g.op("CastLike", g.op("Add", whole, g.op("Abs", whole)), x)


@step(is_exact=True, may_be_empty=True, weight=3)
def transpose(g, x):
    need(x.rank > 1)
    return g.op("Transpose", x, perm=g.rng.permutation(x.rank).tolist())


@step(is_exact=True, weight=3)
def reshape(g, x):
    axis, shape = g.axis(x) % x.rank, g.op("Shape", x)
    sizes = [g.op("Slice", shape, g.ints([index]), g.ints([index + 1])) for index in range(x.rank)]
    if g.chance(0.5):
        sizes[axis : axis + 2] = [g.op("Mul", *sizes[axis : axis + 2]) if g.chance(0.5) else g.ints([-1])]
    else:
        sizes[axis : axis + 1] = [g.ints([-1]), g.ints([g.pick([1, 2, 3, 4, 8])])][:: g.pick([1, -1])]
    return g.op("Reshape", x, g.op("Concat", *sizes, axis=0))


@step(is_exact=True, may_be_empty=True, weight=2)
def cut(g, x):
    start, end = g.pick([0, 0, 1, 2, 4, -1, -3, -4]), g.pick([2**63 - 1, 2**63 - 1, -1, -4, 4, 8])
    stride = g.pick([1, 1, 1, 2, 3])
    if g.chance(0.2):
        start, end, stride = g.pick([-1, -2, 5]), g.pick([-(2**63), 0]), -stride
    return g.op("Slice", x, g.ints([start]), g.ints([end]), g.ints([g.axis(x)]), g.ints([stride]))


@step(is_exact=True, may_be_empty=True, weight=2)
def concatenate(g, x):
    parts, axis = [x, *(g.recent() for _ in range(g.pick([1, 1, 2])))], g.axis(x)
    # The CPU provider overlooks the shape of an empty part, which the specification does not.
    need(all(part.rank == x.rank for part in parts))
    for arrays in zip(*(part.arrays for part in parts), strict=True):
        need(len({tuple(np.delete(array.shape, axis)) for array in arrays}) == 1)
    return g.op("Concat", *parts, axis=axis)


@step
def gate(g, x):
    value, opening = g.op("Split", x, outputs=2, axis=g.axis(x), num_outputs=2)
    return g.op("Mul", value, g.op("Sigmoid", opening))


@step(is_exact=True)
def repeat(g, x):
    if g.chance(0.5):
        return g.op("Tile", x, g.ints([g.pick([1, 1, 2, 3]) for _ in range(x.rank)]))
    axis = g.integers(0, x.rank, 1)
    target = [g.pick([1, 2, 4]) if index in axis else 1 for index in range(x.rank + 1)]
    return g.op("Expand", g.op("Unsqueeze", x, g.ints(axis)), g.ints(target))


@step(is_exact=True)
def gather(g, x):
    axis = g.axis(x)
    size = min(array.shape[axis] for array in x.arrays)
    need(size > 0)
    return g.op("Gather", x, g.ints(g.rng.integers(-size, size, g.pick([(), (1,), (4,), (2, 3)]))), axis=axis)


@step(is_exact=True)
def pad(g, x):
    need(x.rank > 0 and all(array.size for array in x.arrays))
    mode = g.pick(["constant", "constant", "edge", "reflect"])
    amounts = [g.pick([0, 0, 0, 1, 2, 4]) for _ in range(2 * x.rank)]
    return g.op("Pad", x, g.ints(amounts), g.constant(g.noise([])), mode=mode)


def is_well_conditioned_sum(x, axes):
    """A long sum that cancels adds up its terms' rounding errors, whatever computes it."""
    return x.is_exact or all(np.prod([array.shape[axis] for axis in axes]) <= 33 for array in x.arrays)


@step(weight=3)
def reduce(g, x):
    axes = sorted({g.axis(x) % x.rank for _ in range(g.pick([1, 1, 2, 3]))})
    kind = g.pick(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
    need(is_well_conditioned_sum(x, axes) if kind == "ReduceSum" else all(array.size for array in x.arrays))
    if g.chance(0.5):
        return g.op(kind, x, g.ints(axes), keepdims=g.pick([0, 1]))
    return g.op(g.pick(["Sub", "Add"]), g.recent(), g.op(kind, x, g.ints(axes)))


@step(is_exact=True)
def position_of_extreme(g, x):
    need(x.is_exact and all(array.size for array in x.arrays))
    attributes = {"axis": g.axis(x), "keepdims": g.pick([0, 1]), "select_last_index": g.pick([0, 1])}
    return g.op("CastLike", g.op(g.pick(["ArgMax", "ArgMin"]), x, **attributes), x)


@step
def running_sum(g, x):
    axis = g.axis(x)
    need(is_well_conditioned_sum(x, [axis]))
    return g.op("CumSum", x, g.ints(axis), exclusive=g.pick([0, 1]), reverse=g.pick([0, 1]))


@step(weight=2)
def softmax(g, x):
    return g.op(g.pick(["Softmax", "LogSoftmax"]), x, axis=g.pick([-1, g.axis(x)]))


@step(weight=2)
def normalize(g, x):
    # A large epsilon keeps rows of nearly equal values from magnifying their rounding.
    if g.chance(0.5):
        scale, bias = (g.constant(g.noise([g.fixed_size(x, -1)])) for _ in range(2))
        return g.op("LayerNormalization", x, scale, bias, epsilon=0.5)
    axes = g.ints([g.pick([-1, g.axis(x)])])
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes))
    variance = g.op("ReduceMean", g.op("Pow", centred, g.constant(2, np.float32)), axes)
    need(x.scale < 100)
    return g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, g.constant(0.5, np.float32))))


@step(weight=4)
def linear(g, x):
    depth, width = g.fixed_size(x, -1), g.pick(SIZES)
    need(depth > 0)
    if x.rank == 2 and g.chance(0.5):
        return g.op("Gemm", x, g.constant(g.noise([width, depth], depth**-0.5)), g.constant(g.noise([width])), transB=1)
    return g.op("MatMul", x, g.constant(g.noise([depth, width], depth**-0.5)))


def transposed(g, x):
    need(x.rank > 1)
    return g.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


@step(weight=2)
def product(g, x):
    other = g.recent()
    return g.op("MatMul", x, transposed(g, other)) if g.chance(0.6) else g.op("MatMul", transposed(g, x), other)


@step(weight=3)
def attention(g, x):
    key, value = g.recent(), g.recent()
    need(x.rank > 1 and max(x.scale, key.scale) < 8)
    scores = g.op("MatMul", x, transposed(g, key))
    for _ in range(g.pick([0, 1, 2])):
        mask = g.op("ReduceMean", transposed(g, g.pick([key, value])), g.ints([-2]))
        scores = g.op("Add", scores, mask) if g.chance(0.5) else g.op("Mul", scores, g.constant(0.75, np.float32))
    scores = g.op("Div", scores, g.constant(max(array.shape[-1] for array in x.arrays), np.float32))
    return g.op("MatMul", g.op("Softmax", scores, axis=g.pick([-1, -1, -1, -2])), value)


def window(g, x):
    axes = x.rank - 2
    need(axes > 0 and all(array.size for array in x.arrays))
    kernel = g.integers(1, 3, axes)
    pads = [g.integers(0, size - 1, 1)[0] for size in kernel * 2]
    need(all(size >= span for array in x.arrays for size, span in zip(array.shape[2:], kernel, strict=True)))
    return {"kernel_shape": kernel, "strides": [g.pick([1, 1, 2, 3]) for _ in kernel], "pads": pads}


@step(weight=6)
def convolve(g, x):
    attributes, channels = window(g, x), g.fixed_size(x, 1)
    groups = g.pick([1, 1, 1, 2, channels])
    need(channels % groups == 0)
    each = g.pick(SIZES) if groups < 3 else g.pick([1, 1, 2])
    is_transposed, kernel = g.chance(0.25), attributes["kernel_shape"]
    shape = [channels, each, *kernel] if is_transposed else [each * groups, channels // groups, *kernel]
    weights = g.constant(g.noise(shape, (channels // groups * np.prod(kernel)) ** -0.5))
    bias = [g.constant(g.noise([each * groups]))] if g.chance(0.7) else []
    dilations = [g.pick([1, 1, 1, 2]) for _ in kernel]
    kind = "ConvTranspose" if is_transposed else "Conv"
    return g.op(kind, x, weights, *bias, group=groups, dilations=dilations, **attributes)


@step(weight=2)
def pool(g, x):
    attributes = window(g, x)
    if g.chance(0.5):
        return g.op("AveragePool", x, count_include_pad=g.pick([0, 1]), **attributes)
    # Shape inference before opset 22 counts a last window that starts beyond the input, and the kernel does not.
    reach = np.subtract(attributes["kernel_shape"], attributes["pads"][x.rank - 2 :])
    return g.op("MaxPool", x, ceil_mode=g.pick([0, int(all(reach >= attributes["strides"]))]), **attributes)


@step
def resize(g, x):
    need(x.rank == 4 and all(array.size for array in x.arrays))
    sizes = g.op("Mul", g.op("Shape", x), g.ints([1, 1, *g.integers(1, 3, 2)]))
    return g.op("Resize", x, "", "", sizes, mode=g.pick(["nearest", "linear"]))
