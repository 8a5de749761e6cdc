"""Builds small models, runs them on vonnx and on ONNX Runtime's CPU provider, and compares the results.

One operator, with `const` for an initializer and `None` for an input left out:

    check_op("Gemm", [random(3, 5), const(random(7, 5))], transB=1)

A graph in ONNX's text format, with initializers by name:

    model = parse("(float[N, 4] x) => (float[N, 4] y) { t = Mul(x, w)  y = Relu(t) }", w=random(4))
    check(model, {"x": random(1, 4)}, {"x": random(9, 4)})

A session fails unless every node is on vonnx, apart from the operators that `on_cpu` lists.
"""

import dataclasses
import unittest
import zlib

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
from onnx import helper, numpy_helper

OPSET = 21
IMITATED = {"lacks_doubles": False}
OTHER_OPSETS = {"ai.onnx.ml": 3, "com.microsoft": 1}
# The most that an element may be off, as a share of its own size plus the tensor's root mean square.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 3e-3}


def random(*shape, dtype=np.float32, low=None, high=None, seed=0):
    """The same arguments give the same array. Floats are standard normal unless `low` and `high` bound them."""
    generator = np.random.default_rng([seed, zlib.crc32(repr((shape, np.dtype(dtype).name)).encode())])
    if np.dtype(dtype) == np.bool_:
        return np.asarray(generator.random(shape) < 0.5)
    if np.issubdtype(dtype, np.integer):
        low = max(np.iinfo(dtype).min, -100) if low is None else low
        return np.asarray(generator.integers(low, 100 if high is None else high, shape, dtype))
    is_normal = low is None and high is None
    return np.asarray(
        generator.standard_normal(shape) if is_normal else generator.uniform(low or 0, high, shape), dtype
    )


@dataclasses.dataclass
class Constant:
    array: np.ndarray


def ints(*values):
    return np.array(values, np.int64)


def const(values, dtype=None):
    """Makes an input of `op_model` or `check_op` an initializer."""
    return Constant(np.asarray(values, dtype))


def make_model(graph, opset=OPSET):
    opsets = [helper.make_opsetid(domain, version) for domain, version in {"": opset, **OTHER_OPSETS}.items()]
    ir_version = max(8, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def parse(text, *, opset=OPSET, **initializers):
    """A model from a graph in ONNX's text format, less the graph's name."""
    graph = onnx.parser.parse_graph(f"test {text}")
    graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in initializers.items())
    return make_model(graph, opset)


def op_model(op_type, inputs, *, outputs=1, opset=OPSET, domain="", **attributes):
    """A model of one node, and its feeds."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feeds, initializers = {}, []
    for name, value in zip(names, inputs, strict=True):
        if isinstance(value, Constant):
            initializers.append(numpy_helper.from_array(value.array, name))
        elif value is not None:
            feeds[name] = np.asarray(value)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(f"y{index}") for index in range(outputs)]
    node = helper.make_node(op_type, names, [result.name for result in results], domain=domain, **attributes)
    return make_model(helper.make_graph([node], op_type, declared, results, initializers), opset), feeds


def _source(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)


def _session_options():
    options = ort.SessionOptions()
    # Idle threads would spin, and take the cores from a software device.
    options.intra_op_num_threads = 1
    return options


def _has_doubles(model):
    if not isinstance(model, onnx.ModelProto):
        return False
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output, *graph.value_info)]
    return onnx.TensorProto.DOUBLE in types + [weight.data_type for weight in graph.initializer]


def vulkan_session(model, options=None, *, on_cpu=(), session_options=None):
    """`model` is a `ModelProto` or a path, and `options` are the provider's."""
    vk.register()
    session_options = session_options or _session_options()
    session_options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if not on_cpu:
        session_options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = [(vk.get_ep_name(), options or {})]
    if IMITATED["lacks_doubles"] and not on_cpu and _has_doubles(model):
        raise unittest.SkipTest("the imitated device lacks float64")
    session = ort.InferenceSession(_source(model), session_options, providers, enable_fallback=False)
    assert session.get_providers()[0] == vk.get_ep_name()
    elsewhere = [part for part in session.get_provider_graph_assignment_info() if part.ep_name != vk.get_ep_name()]
    assert {node.op_type for part in elsewhere for node in part.get_nodes()} == set(on_cpu)
    return session


def cpu_session(model):
    options = _session_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(_source(model), options, ["CPUExecutionProvider"])


def assert_close(actual, expected, tolerance=None, name=""):
    """Types and shapes must be equal, as must integers, infinities and the places of NaNs."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if expected.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    tolerance = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    # A few huge elements, such as a mask's, must not excuse errors in the rest.
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = min(np.sqrt(np.mean(np.minimum(sizes, 1e150) ** 2)), 10 * np.quantile(sizes, 0.25)) if sizes.size else 0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * typical, err_msg=name)


def check(model, *feeds, options=None, on_cpu=(), tolerance=None, session_options=None):
    """Runs one session on each dict of feeds in turn, compares every output with the CPU's, and returns the session."""
    assert feeds, "a model without inputs takes {}"
    session = vulkan_session(model, options, on_cpu=on_cpu, session_options=session_options)
    reference = cpu_session(model)
    for feed in feeds:
        results = zip(session.get_outputs(), session.run(None, feed), reference.run(None, feed), strict=True)
        for output, actual, expected in results:
            assert_close(actual, expected, tolerance, output.name)
    return session


def check_op(op_type, inputs, *, options=None, tolerance=None, **node):
    """Compares one node with the CPU's. `node` takes attributes, and `outputs`, `opset` and `domain`."""
    model, feeds = op_model(op_type, inputs, **node)
    # Without this, ONNX Runtime would compute a node of constants, or drop an Identity, by itself.
    session_options = _session_options()
    session_options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    check(model, feeds, options=options, tolerance=tolerance, session_options=session_options)


def run_op(op_type, inputs, **node):
    """The outputs of one node on vonnx, for comparing with something other than the CPU."""
    model, feeds = op_model(op_type, inputs, **node)
    return vulkan_session(model).run(None, feeds)
