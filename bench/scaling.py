"""How time and scratch memory grow with a graph's nodes, or with a model's batch. See bench/README.md."""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from measure import Array, ort_session, relative_error, vonnx_bench
from onnx import TensorProto, helper, numpy_helper
from tables import MIB, table

ROWS, WIDTH = 8, 32
TOLERANCE = 1e-4


class Graph:
    """Each method that adds a block also computes it in f64, which gives the reference."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.generator = np.random.default_rng(0)
        self.input = self.generator.standard_normal((ROWS, WIDTH), np.float32)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [f"v{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def weight(self, *shape: int) -> tuple[str, Array]:
        values = self.generator.standard_normal(shape, np.float32) / 32
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name, values

    def layer(self, name: str, x: Array) -> tuple[str, Array]:
        (w_name, w), (b_name, b) = self.weight(WIDTH, WIDTH), self.weight(WIDTH)
        return self.node("Tanh", self.node("Add", self.node("MatMul", name, w_name), b_name)), np.tanh(x @ w + b)

    def deep(self, nodes: int) -> Array:
        """Layers in a row, each of which also reads the input."""
        name, x = "x", self.input.astype(np.float64)
        while len(self.nodes) < nodes:
            name, x = self.layer(name, x)
            name, x = self.node("Add", name, "x"), x + self.input
        return x

    def wide(self, nodes: int) -> Array:
        """Layers side by side, whose results are all alive at once."""
        names, results = zip(*(self.layer("x", self.input) for _ in range(nodes // 3)), strict=True)
        self.node("Concat", *names, axis=0)
        return np.concatenate(results)

    def save(self, path: Path) -> None:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", WIDTH])
        y = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "scaling", [x], [y], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), path)


def figures(*arguments: str) -> dict[str, float]:
    result = vonnx_bench(*arguments, "--runs=15")
    return {
        "Load, ms": result["load_ms"],
        "First result, ms": result["first_ms"],
        "Later runs, ms": result["median_ms"],
        "Scratch, MiB": result["scratch_bytes"] / MIB,
    }


def by_nodes(form: Callable[[Graph, int], Array], nodes: int, in_ort: bool) -> dict[str, float]:
    graph = Graph()
    reference = form(graph, nodes)
    with tempfile.TemporaryDirectory() as folder:
        model, x, y = (Path(folder, name) for name in ("model.onnx", "x.npy", "y.npy"))
        graph.save(model)
        np.save(x, graph.input)
        found, outputs = figures(str(model), f"--input={x}", f"--output={y}"), [np.load(y)]
        if in_ort:
            start = time.perf_counter()
            session = ort_session("vonnx", {}, model)
            found["Load in ORT, ms"] = (time.perf_counter() - start) * 1e3
            outputs += session.run(None, {"x": graph.input})
            found["First result in ORT, ms"] = (time.perf_counter() - start) * 1e3
    if not (error := relative_error(outputs, [reference] * len(outputs))) <= TOLERANCE:
        raise SystemExit(f"the {form.__name__} graph of {nodes} nodes is off by {error:.1e}")
    return found


def growth(heading: str, sizes: list[int], warm_ups: list[int], measure: Callable[[int], dict[str, float]]) -> str:
    # Compiling kernels would hide the growth, so they are put in the cache first.
    for size in warm_ups:
        measure(size)
    results = [measure(size) for size in sizes]

    def cells(index: int) -> Iterator[str]:
        yield f"{sizes[index]:,}"
        for key, value in results[index].items():
            before = results[index - 1][key] if index else 0
            yield f"{value:,.{2 if value >= 0.1 else 4}f}" + (f" (x{value / before:.1f})" if before else "")

    return table([heading, *results[0]], [list(cells(index)) for index in range(len(sizes))]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    nodes = commands.add_parser("nodes", help="a deep graph and a wide one")
    nodes.add_argument("sizes", type=int, nargs="*", default=[1000, 10_000, 100_000])
    nodes.add_argument("--ort", action="store_true", help="also load them in ONNX Runtime")
    batch = commands.add_parser("batch", help="a model with a dimension named batch")
    batch.add_argument("model")
    batch.add_argument("sizes", type=int, nargs="*", default=[1, 10, 100])
    batch.add_argument("-d", action="append", default=[], metavar="NAME=SIZE", help="another dimension")
    arguments = parser.parse_args()

    if arguments.command == "batch":
        flags = [arguments.model, *(f"-d{dimension}" for dimension in arguments.d)]
        print(growth("Batch", arguments.sizes, arguments.sizes, lambda size: figures(*flags, f"-dbatch={size}")))
        return
    for form in (Graph.deep, Graph.wide):
        measure = functools.partial(by_nodes, form, in_ort=arguments.ort)
        print(growth(f"Nodes, {form.__name__}", arguments.sizes, arguments.sizes[:1], measure), flush=True)


if __name__ == "__main__":
    main()
