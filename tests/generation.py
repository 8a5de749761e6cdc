"""Greedy generation, and the logits that it is held to."""

import json
import re
import shutil

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnxruntime_ep_vulkan import genai

import command
from harness import cpu_session
from real_models import TOLERANCES, widened


class Cpu:
    """The folder's graph as it is, on a whole sequence at once."""

    def __init__(self, folder):
        self.model = model = onnx.load(folder / "model.onnx")
        for node in model.graph.node:
            # These let the CPU round activations to 8 bits, and ask for a cache of a window's size.
            kept = [each for each in node.attribute if each.name not in {"accuracy_level", "sliding_window_cache"}]
            del node.attribute[:]
            node.attribute.extend(kept)
        is_f16 = model.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT16
        self.exact, self.in_f16 = cpu_session(widened(model)), cpu_session(rounding(model)) if is_f16 else None
        self.decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]

    def feed(self, tokens, new=0):
        """For the last `new` tokens, or all. The cache is empty."""
        ids, positions = np.array([tokens], np.int64), np.arange(len(tokens))[None]
        given = {"input_ids": ids[:, -new:], "attention_mask": np.ones_like(ids), "position_ids": positions[:, -new:]}

        def value(name, shape):
            if name in given:
                return np.broadcast_to(given[name], (3,) * (len(shape) - 2) + given[name].shape).copy()
            # A recurrent state has only fixed sizes after the batch.
            usual = 1, self.decoder["num_key_value_heads"], 0, self.decoder["head_size"]
            sizes = [size if isinstance(size, int) else other for size, other in zip(shape, usual, strict=False)]
            return np.zeros(sizes, np.float32)

        return {each.name: value(each.name, each.shape) for each in self.exact.get_inputs()}

    def logits(self, session, tokens):
        return session.run(["logits"], self.feed(tokens))[0][0]

    def check(self, steps, tokens):
        """`steps` are the logits after each of the last tokens. Returns their errors, and those of f16 itself."""
        exact = self.logits(self.exact, tokens)
        errors = [error(*pair) for pair in zip(steps, exact[-len(steps) :], strict=True)]
        if not self.in_f16:
            assert max(errors) <= TOLERANCES["f32"], len(tokens)
            return errors, []
        # Storing each node's result in f16 alone moves these logits by more than 3e-3, by an amount that differs
        # severalfold between models, so that is measured. This catches gross faults. The sharp checks are
        # `check_nodes`, and the same generator on a folder from `widen`.
        inherent = [error(*pair) for pair in zip(self.logits(self.in_f16, tokens), exact, strict=True)]
        # Real kernels also round within nodes: unpacked weights, rotated keys, and attention's probabilities.
        assert max(errors) <= max(TOLERANCES["f16"], 2 * max(inherent)), len(tokens)
        return errors, inherent[-len(steps) :]


def widen(source, folder):
    """Copies an f16 folder into f32. Its graph is rewritten as the original is, but must agree to 1e-5."""
    folder.mkdir(exist_ok=True)
    shutil.copy(source / "genai_config.json", folder)
    onnx.save(widened(onnx.load(source / "model.onnx")), folder / "model.onnx")
    return folder


def check_nodes(folder, scratch, tokens, new):
    """Every node, on the CPU's values of its inputs, is within f16's flat limit as the last `new` tokens are read."""
    cpu = Cpu(folder)
    names = [output.name for output in cpu.exact.get_outputs() if output.name != "logits"]
    presents = dict(zip(names, cpu.exact.run(names, cpu.feed(tokens[:-new])), strict=True)) if tokens[:-new] else {}
    feed = cpu.feed(tokens, new) | {name.replace("present", "past_key_values"): presents[name] for name in presents}
    halves = {name: array.astype(np.float16) for name, array in feed.items() if array.dtype == np.float32}
    np.savez(scratch / "inputs.npz", **feed | halves)
    onnx.save(cpu.model, scratch / "model.onnx")
    report = command.succeeds("check", scratch / "model.onnx", "-i", scratch / "inputs.npz")
    assert command.field(report, "On the CPU") == "no node"
    assert re.match(r"(\d+) of \1 agree", command.field(report, "Nodes")), report
    assert "sensitive" not in report.lower(), report


def rounding(model):
    """The model in f32, with each node's result rounded to f16 where the model declares that type."""
    halves = {value.name for value in model.graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    wide, nodes = widened(model), []
    for node in wide.graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in halves or name == "logits":
                node.output[index] = f"{name}/exact"
                nodes.append(helper.make_node("Cast", [f"{name}/exact"], [f"{name}/f16"], to=TensorProto.FLOAT16))
                nodes.append(helper.make_node("Cast", [f"{name}/f16"], [name], to=TensorProto.FLOAT))
    graph = helper.make_graph(nodes, "rounding", wide.graph.input, wide.graph.output, wide.graph.initializer)
    return helper.make_model(graph, opset_imports=wide.opset_import, ir_version=wide.ir_version)


def error(got, expected):
    return np.linalg.norm(got.reshape(-1).astype(np.float64) - expected) / np.linalg.norm(expected)


def start(model, prompt, **options):
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(do_sample=False, **options)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(prompt)
    return generator


def finish(generator):
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0).tolist()
