"""A model without its large weights, small enough to carry anywhere, and seeded weights to stand in for them."""

import json
import lzma
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# Smaller tensors are kept, as are those of other types, which hold shapes and indices.
FEWEST_DROPPED = 512
WEIGHT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT8, TensorProto.UINT8)


def weights(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))]:
        if tensor.data_type in WEIGHT_TYPES and np.prod(tensor.dims) >= FEWEST_DROPPED:
            yield tensor
    for attribute in attributes:
        if attribute.HasField("g"):
            yield from weights(attribute.g)


def write_outline(model_path: Path, path: Path) -> None:
    """Each weight keeps its mean, spread and range, so that activations stay near their real sizes."""
    model = onnx.load(model_path)
    for tensor in weights(model.graph):
        values = numpy_helper.to_array(tensor).astype(np.float32)
        statistics = json.dumps([float(measure(values)) for measure in (np.mean, np.std, np.min, np.max)])
        empty = TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, doc_string=statistics)
        tensor.CopyFrom(empty)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lzma.compress(model.SerializeToString()))


def filled(path: Path) -> onnx.ModelProto:
    model, generator = onnx.load_from_string(lzma.decompress(path.read_bytes())), np.random.default_rng(0)
    for tensor in weights(model.graph):
        mean, spread, low, high = json.loads(tensor.doc_string)
        values = np.clip(generator.standard_normal(tuple(tensor.dims), np.float32) * spread + mean, low, high)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        tensor.raw_data = (values if dtype.kind == "f" else values.round()).astype(dtype).tobytes()
    return model
