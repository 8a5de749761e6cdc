"""Reading and rewriting ONNX graphs."""

import graphlib
import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

NARROW = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def describe(node: NodeProto) -> str:
    return f'{node.op_type} "{node.name}"' if node.name else f'the {node.op_type} that makes "{writes(node)[0]}"'


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nested(node: NodeProto) -> Iterator[NodeProto]:
    """The node and all within it."""
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from nested(inner)


def writes(node: NodeProto) -> list[str]:
    return [name for name in node.output if name]


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and what its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = defined(graph)
        used = [*(name for inner in graph.node for name in reads(inner)), *(output.name for output in graph.output)]
        names += [name for name in used if name not in own]
    return list(dict.fromkeys(names))


def defined(graph: GraphProto) -> set[str]:
    given = [*(value.name for value in graph.input), *(tensor.name for tensor in graph.initializer)]
    sparse = (tensor.values.name for tensor in graph.sparse_initializer)
    return {*given, *sparse, *(name for node in graph.node for name in writes(node))}


def initializers(graph: GraphProto) -> dict[str, TensorProto]:
    found = {tensor.name: tensor for tensor in graph.initializer}
    for sparse in graph.sparse_initializer:
        values, places = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)] = values
        found[sparse.values.name] = numpy_helper.from_array(dense, sparse.values.name)
    return found


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The file's order, as far as each node can follow its inputs. Converters often append their Casts."""
    producers = {name: index for index, node in enumerate(nodes) for name in writes(node)}
    needs = {index: [producers[name] for name in reads(node) if name in producers] for index, node in enumerate(nodes)}
    sorter = graphlib.TopologicalSorter(needs)
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        sorter.done(index)
    return ordered


def rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            rename(inner, names)
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        tensor.name = names.get(tensor.name, tensor.name)


def branch(node: NodeProto, condition: bool) -> GraphProto:
    """The branch that an If takes, rewritten to stand in its place."""
    graph = GraphProto()
    graph.CopyFrom(helper.get_node_attr_value(node, "then_branch" if condition else "else_branch"))
    # Another If's branch may use the same names.
    rename(graph, {name: f"{writes(node)[0]}/{name}" for name in defined(graph)})
    pairs = zip(graph.output, node.output, strict=True)
    graph.node.extend(helper.make_node("Identity", [inner.name], [outer]) for inner, outer in pairs if outer)
    return graph


def copied(node: NodeProto) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    return copy


def widened(node: NodeProto) -> NodeProto:
    """The node in f32 arithmetic, whatever narrower types it names."""
    wide = copied(node)
    for inner in nested(wide):
        for attribute in inner.attribute:
            if attribute.name in ("to", "dtype", "output_dtype", "precision") and attribute.i in NARROW:
                attribute.i = TensorProto.FLOAT
            # At other levels, MatMulNBits rounds its activations, as far as to int8.
            if attribute.name == "accuracy_level":
                attribute.i = 1
        _widen_tensors(attribute.t for attribute in inner.attribute if attribute.HasField("t"))
        for graph in subgraphs(inner):
            _widen_tensors(graph.initializer)
            for value in (*graph.input, *graph.output, *graph.value_info):
                if (tensor := element(value.type)).elem_type in NARROW:
                    tensor.elem_type = TensorProto.FLOAT
    return wide


def _widen_tensors(tensors: Iterable[TensorProto]) -> None:
    for tensor in tensors:
        if tensor.data_type in NARROW:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))


def element(kind: TypeProto) -> TypeProto.Tensor:
    """The type of a tensor, or of the tensors within a sequence or an optional."""
    if kind.HasField("sequence_type"):
        return element(kind.sequence_type.elem_type)
    if kind.HasField("optional_type"):
        return element(kind.optional_type.elem_type)
    return kind.tensor_type
