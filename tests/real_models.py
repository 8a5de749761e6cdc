"""Real models from Hugging Face, and the references that vonnx's results are held to."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16
from safetensors.numpy import load_file

from harness import cpu_session

MINILM = "Xenova/all-MiniLM-L6-v2"
TOLERANCES = {"f32": 1e-5, "f16": 3e-3}


def minilm() -> onnx.ModelProto:
    return onnx.load_from_string(Path(hf_hub_download(MINILM, "onnx/model.onnx")).read_bytes())


def resnet50() -> onnx.ModelProto:
    """microsoft/resnet-50 has no ONNX file, so this builds the graph that PyTorch exports, with BatchNorm folded."""
    weights = load_file(hf_hub_download("microsoft/resnet-50", "model.safetensors"))
    nodes, constants = [], []

    def node(op, name, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def constant(name, array):
        constants.append(numpy_helper.from_array(array.astype(np.float32), name))
        return name

    def conv(x, name, stride=1, relu=True):
        kernel = weights[f"{name}.convolution.weight"]
        parts = ("weight", "bias", "running_mean", "running_var")
        gain, bias, mean, variance = (weights[f"{name}.normalization.{part}"].astype(np.float64) for part in parts)
        scale, size = gain / np.sqrt(variance + 1e-5), kernel.shape[2]
        w = constant(f"{name}.weight", kernel * scale[:, None, None, None])
        b = constant(f"{name}.bias", bias - mean * scale)
        y = node("Conv", name, x, w, b, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4)
        return node("Relu", f"{name}.relu", y) if relu else y

    x = conv("pixel_values", "resnet.embedder.embedder", stride=2)
    x = node("MaxPool", "resnet.embedder.pooler", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate([3, 4, 6, 3]):
        for layer in range(depth):
            name, stride = f"resnet.encoder.stages.{stage}.layers.{layer}", 2 if stage and not layer else 1
            y = conv(conv(conv(x, f"{name}.layer.0"), f"{name}.layer.1", stride), f"{name}.layer.2", relu=False)
            shortcut = x if layer else conv(x, f"{name}.shortcut", stride, relu=False)
            x = node("Relu", f"{name}.relu", node("Add", f"{name}.add", y, shortcut))
    x = node("Flatten", "classifier.0", node("GlobalAveragePool", "resnet.pooler", x))
    classifier = [constant(name, weights[name]) for name in ("classifier.1.weight", "classifier.1.bias")]
    node("Gemm", "logits", x, *classifier, transB=1)

    pixels = helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch_size", 3, "height", "width"])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch_size", 1000])
    graph = helper.make_graph(nodes, "resnet50", [pixels], [logits], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def in_precision(model: onnx.ModelProto, precision: str) -> onnx.ModelProto:
    """For f16, every node, input and output is converted, by ONNX Runtime's own tool."""
    return convert_float_to_float16(model, op_block_list=[]) if precision == "f16" else model


def widened(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same graph and the same weights, with f32 wherever there was f16."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    graph = wide.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))]:
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for value in [*graph.input, *graph.output, *graph.value_info]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    return wide


class Reference:
    """f32 arithmetic on a model's own weights and inputs, by ONNX Runtime's CPU provider."""

    def __init__(self, model: onnx.ModelProto):
        self.session = cpu_session(widened(model))

    def errors(self, feed: dict[str, np.ndarray], outputs: Iterable[np.ndarray]) -> list[float]:
        """Each output's L2 distance from the reference, over the reference's norm."""
        wide = {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in feed.items()}
        errors = []
        for got, want in zip(outputs, self.session.run(None, wide), strict=True):
            assert got.shape == want.shape
            errors.append(float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want)))
        return errors
