"""The model under test, and smaller models made of its nodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnx.inliner
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, external_data_helper, helper, numpy_helper

from . import graphs

Array = npt.NDArray[Any]


class CheckError(Exception):
    """The comparison cannot be made."""


@dataclass
class Value:
    """`data` is an array, or what ONNX Runtime gives for a sequence or a map. It may be wider than `type` says."""

    type: TypeProto
    data: Any

    @staticmethod
    def of(array: Array) -> "Value":
        return Value(tensor_type(helper.np_dtype_to_tensor_dtype(array.dtype)), array)

    @property
    def is_tensor(self) -> bool:
        return bool(self.type.HasField("tensor_type"))

    @property
    def dtype(self) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.type.tensor_type.elem_type)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.data.shape)}" if self.is_tensor else "a sequence or a map"


def tensor_type(element: int) -> TypeProto:
    return helper.make_tensor_type_proto(element, None)


def is_foreign(kind: TypeProto) -> bool:
    """Whether NumPy lacks the type, so that ONNX Runtime cannot pass it: bf16, 4-bit integers and the like."""
    element = kind.tensor_type.elem_type
    return element != TensorProto.UNDEFINED and helper.tensor_dtype_to_np_dtype(element).isbuiltin != 1


def passable(value: Value) -> Any:
    """The data as a model from `Model.part` takes it. f32 holds every value of each foreign type."""
    return (
        np.asarray(value.data, np.float32 if is_foreign(value.type) else value.dtype) if value.is_tensor else value.data
    )


class Model:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.proto = onnx.load(path, "protobuf", load_external_data=False)
        if self.proto.functions:
            try:
                self.proto = onnx.inliner.inline_local_functions(self.proto, convert_version=True)
            except (RuntimeError, onnx.checker.ValidationError) as error:
                raise CheckError(f"{path}: ONNX cannot inline its functions: {error}") from error
        self.outputs = list(dict.fromkeys(output.name for output in self.proto.graph.output))
        # The main graph's weights are read only while they are in use.
        for node in (inner for outer in self.proto.graph.node for inner in graphs.nested(outer)):
            weights = (tensor for graph in graphs.subgraphs(node) for tensor in graph.initializer)
            for tensor in (*weights, *(attribute.t for attribute in node.attribute if attribute.HasField("t"))):
                if external_data_helper.uses_external_data(tensor):
                    tensor.CopyFrom(self.loaded(tensor))

    def check_inputs(self, feed: Mapping[str, Array]) -> None:
        declared = {value.name: value for value in self.proto.graph.input}
        for name, array in feed.items():
            if name not in declared:
                raise CheckError(f'the model has no input "{name}"; it has {", ".join(declared) or "none"}')
            kind, given = declared[name].type.tensor_type, Value.of(array)
            sizes = [
                dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
                for dim in kind.shape.dim
            ]
            pairs = zip(sizes, array.shape, strict=False)
            fits = len(sizes) == array.ndim and all(isinstance(size, str) or size == own for size, own in pairs)
            if kind.elem_type != given.type.tensor_type.elem_type or (kind.HasField("shape") and not fits):
                dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type) if kind.elem_type else "no tensor"
                raise CheckError(
                    f'input "{name}" is {given}, but the model takes {dtype}[{", ".join(map(str, sizes))}]'
                )

    def loaded(self, tensor: TensorProto) -> TensorProto:
        """The tensor with its data inside. ONNX's own reader refuses the links of Hugging Face's cache."""
        if not external_data_helper.uses_external_data(tensor):
            return tensor
        # vonnx's importer has already checked that the file is the model's own, and long enough.
        place = {entry.key: entry.value for entry in tensor.external_data}
        width = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        with (self.path.parent / place["location"]).open("rb") as file:
            file.seek(int(place.get("offset", 0)))
            data = file.read(int(place.get("length", width * np.prod(tensor.dims, dtype=np.int64))))
        return TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data)

    def value(self, tensor: TensorProto) -> Value:
        return Value(tensor_type(tensor.data_type), numpy_helper.to_array(self.loaded(tensor)))

    def part(
        self,
        nodes: Iterable[NodeProto],
        inputs: Mapping[str, TypeProto],
        constants: Mapping[str, TensorProto],
        outputs: Mapping[str, TypeProto],
    ) -> ModelProto:
        """A model of these nodes. Foreign types enter and leave as f32, so its inputs and outputs go by position."""
        before, after = [], []
        graph = onnx.GraphProto(name="part")
        for name, kind in inputs.items():
            if is_foreign(kind):
                before.append(helper.make_node("Cast", [f"{name}:in"], [name], to=kind.tensor_type.elem_type))
                name, kind = f"{name}:in", tensor_type(TensorProto.FLOAT)
            graph.input.append(helper.make_value_info(name, kind))
        for name, kind in outputs.items():
            if is_foreign(kind):
                after.append(helper.make_node("Cast", [name], [f"{name}:out"], to=TensorProto.FLOAT))
                name = f"{name}:out"
            graph.output.append(helper.make_empty_tensor_value_info(name))
        graph.node.extend([*before, *nodes, *after])
        for name, tensor in constants.items():
            graph.initializer.append(tensor)
            graph.initializer[-1].name = name
        # Before version 4, each initializer had to be an input too.
        return ModelProto(graph=graph, opset_import=self.proto.opset_import, ir_version=max(4, self.proto.ir_version))

    def output_types(self, node: NodeProto, inputs: Mapping[str, TypeProto]) -> Sequence[TypeProto]:
        """What ONNX infers. It does not know ONNX Runtime's own operators, whose types stay empty."""
        declared = [helper.make_value_info(name, kind) for name, kind in inputs.items()]
        alone = ModelProto(opset_import=self.proto.opset_import, ir_version=self.proto.ir_version)
        alone.graph.CopyFrom(helper.make_graph([node], "node", declared, []))
        inferred = {value.name: value.type for value in onnx.shape_inference.infer_shapes(alone).graph.value_info}
        kinds = [inferred.get(name, TypeProto()) for name in graphs.writes(node)]
        return [tensor_type(kind.tensor_type.elem_type) if kind.HasField("tensor_type") else kind for kind in kinds]
