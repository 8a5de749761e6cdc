"""Write Llama 3's shapes with seeded weights: `llamas.py FOLDER NAME...`.

Each becomes the folder that onnxruntime-genai's builder makes with `-p int4 -e dml`, node for node.
"""

import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto, helper, numpy_helper

Array = npt.NDArray[Any]
BLOCK = 32
EPSILON = 1e-5
ROPE_BASE = 500_000.0

ORT_OPERATORS = {"MatMulNBits", "QMoE", "RotaryEmbedding", "GroupQueryAttention", "SkipSimplifiedLayerNormalization"}
ORT_OPERATORS |= {"CausalConvWithState", "GatedRMSNorm", "LinearAttention", "LinearAttentionGate", "MRotaryEmbedding"}


@dataclass(frozen=True)
class Shapes:
    hidden: int
    intermediate: int
    layers: int
    heads: int = 32
    kv_heads: int = 8
    vocabulary: int = 128_256
    context: int = 131_072
    head_size: int | None = None

    @property
    def head(self) -> int:
        return self.head_size or self.hidden // self.heads

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head


LLAMAS = {
    "llama1b": Shapes(2048, 8192, 16),
    "llama8b": Shapes(4096, 14336, 32),
    "llamatiny": Shapes(64, 96, 2, heads=4, kv_heads=2, vocabulary=384, context=16_384),
}


class Noise:
    """Stretches of one pool of random numbers, since drawing gigabytes would take longer than the benchmark."""

    def __init__(self, pool: Array) -> None:
        self.pool, self.random = pool, np.random.default_rng(0)

    def pieces(self, count: int) -> list[Array]:
        """Together they have `count` entries."""
        most = len(self.pool) // 2
        starts = self.random.integers(most, size=math.ceil(count / most))
        return [self.pool[start:][: min(most, count - index * most)] for index, start in enumerate(starts)]


def random_blocks(count: int = 1 << 20) -> tuple[Array, Array]:
    """Nibbles, and scales of either sign that give weights a spread of about 0.02, as in a trained model."""
    random = np.random.default_rng(0)
    scales = random.uniform(0.003, 0.005, count) * random.choice([-1, 1], count)
    return random.integers(256, size=(count, BLOCK // 2), dtype=np.uint8), scales.astype(np.float16)


class Builder:
    """Nodes and weights under the builder's names. Weights go straight to the file of external data."""

    kind, embedding_spread, takes_positions = "llama", 0.02, True

    def __init__(self, data: BinaryIO) -> None:
        self.data = data
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.nibbles, self.scales = map(Noise, random_blocks())

    def weight(self, name: str, shape: list[int], pieces: list[Array]) -> str:
        start = self.data.seek(-self.data.tell() % 4096, 1)
        for piece in pieces:
            self.data.write(piece.data)
        dtype = helper.np_dtype_to_tensor_dtype(pieces[0].dtype)
        tensor = TensorProto(name=name, data_type=dtype, dims=shape, data_location=TensorProto.EXTERNAL)
        for key, value in [("location", "model.onnx.data"), ("offset", start), ("length", self.data.tell() - start)]:
            tensor.external_data.add(key=key, value=str(value))
        self.weights.append(tensor)
        return name

    def node(self, op: str, name: str, inputs: list[str], outputs: list[str] | None = None, **attributes: Any) -> str:
        outputs = outputs or [f"{name}/output_0"]
        is_ort = op in ORT_OPERATORS
        self.nodes.append(helper.make_node(op, inputs, outputs, name, domain="com.microsoft" * is_ort, **attributes))
        return outputs[0]

    def constant(self, value: int | list[int]) -> str:
        name, output = f"/model/constant_nodes/INT64/{value}", f"/model/constants/INT64/{value}"
        return self.node("Constant", name, [], [output], value=numpy_helper.from_array(np.array(value, np.int64)))

    def product(self, path: str, x: str, k: int, n: int, output: str | None = None) -> str:
        stem, blocks = path[1:].replace("/", ".") + ".MatMul.weight", k // BLOCK
        nibbles = self.weight(f"{stem}_Q4", [n, blocks, BLOCK // 2], self.nibbles.pieces(n * blocks))
        scales = self.weight(f"{stem}_scales", [n, blocks], self.scales.pieces(n * blocks))
        outputs = [output or f"{path}/MatMul/output_0"]
        sizes = {"K": k, "N": n, "bits": 4, "block_size": BLOCK}
        return self.node("MatMulNBits", f"{path}/MatMul_Q4", [x, nibbles, scales], outputs, **sizes)

    def norm(self, layer: int, place: str, width: int, residual: str, added: str | None) -> tuple[str, str]:
        """The normalised sum, and the sum."""
        path = f"/model/layers.{layer}/{place}_layernorm"
        weight = self.weight(path[1:].replace("/", ".") + ".weight", [width], [np.ones(width, np.float16)])
        outputs = [f"{path}/output_0", "", "", f"{path}/output_3"]
        if added is None:
            op, inputs = "SimplifiedLayerNormalization", [residual, weight]
            self.node(op, f"{path}/LayerNorm", inputs, outputs[:1], epsilon=EPSILON, axis=-1, stash_type=1)
            return outputs[0], residual
        op, wanted = "SkipSimplifiedLayerNormalization", outputs[:1] if place == "final_norm" else outputs
        self.node(op, f"{path}/SkipLayerNorm", [residual, added, weight], wanted, epsilon=EPSILON)
        return outputs[0], outputs[3]

    def lengths(self) -> list[str]:
        """Attention's seqlens_k and total_sequence_length."""
        path, one = "/model/attn_mask_reformat/attn_mask_subgraph", self.constant([1])
        counts = self.node("ReduceSum", f"{path}/ReduceSum", ["attention_mask", one], keepdims=0)
        last = self.node("Sub", f"{path}/Sub", [counts, one])
        last = self.node("Cast", f"{path}/Sub/Cast", [last], to=TensorProto.INT32)
        shape = self.node("Shape", f"{path}/Shape", ["attention_mask"])
        total = self.node("Gather", f"{path}/Gather", [shape, self.constant(1)], axis=0)
        return [last, self.node("Cast", f"{path}/Gather/Cast", [total], to=TensorProto.INT32)]

    def attention(self, layer: int, x: str, lengths: list[str], shapes: Shapes) -> str:
        path, widths = f"/model/layers.{layer}/attn", {"q": shapes.hidden, "k": shapes.kv_width, "v": shapes.kv_width}
        inputs = [self.product(f"{path}/{part}_proj", x, shapes.hidden, width) for part, width in widths.items()]
        for index, part in enumerate("qk"):
            operands = [inputs[index], "position_ids", "cos_cache", "sin_cache"]
            name, flags = f"{path}/{part}_rotary/RotaryEmbedding", ["interleaved", "num_heads", "rotary_embedding_dim"]
            inputs[index] = self.node("RotaryEmbedding", name, operands, None, **dict.fromkeys(flags, 0))
        attended = self.node(
            "GroupQueryAttention",
            f"{path}/GroupQueryAttention",
            [*inputs, f"past_key_values.{layer}.key", f"past_key_values.{layer}.value", *lengths, *[""] * 5],
            [f"{path}/GroupQueryAttention/output_0", f"present.{layer}.key", f"present.{layer}.value"],
            num_heads=shapes.heads,
            kv_num_heads=shapes.kv_heads,
            scale=shapes.head**-0.5,
            local_window_size=-1,
            softcap=0.0,
            do_rotary=0,
            rotary_interleaved=0,
        )
        return self.product(f"{path}/o_proj", attended, shapes.hidden, shapes.hidden)

    def feed_forward(self, layer: int, x: str, shapes: Shapes) -> str:
        path = f"/model/layers.{layer}/mlp"
        gate, up = (
            self.product(f"{path}/{part}_proj", x, shapes.hidden, shapes.intermediate) for part in ["gate", "up"]
        )
        gate = self.node("Mul", f"{path}/act_fn/Mul", [gate, self.node("Sigmoid", f"{path}/act_fn/Sigmoid", [gate])])
        gated = self.node("Mul", f"{path}/Mul", [gate, up])
        return self.product(f"{path}/down_proj", gated, shapes.intermediate, shapes.hidden)

    def rotary_tables(self, shapes: Shapes) -> None:
        angles = np.outer(np.arange(shapes.context), ROPE_BASE ** -(np.arange(0, shapes.head, 2) / shapes.head))
        for name, table in [("cos_cache", np.cos(angles)), ("sin_cache", np.sin(angles))]:
            self.weight(name, list(table.shape), [table.astype(np.float16)])

    def decoder(self, shapes: Shapes) -> None:
        self.rotary_tables(shapes)
        values = Noise(np.random.default_rng(0).normal(0, self.embedding_spread, 1 << 22).astype(np.float16))
        size = [shapes.vocabulary, shapes.hidden]
        embeddings = self.weight("model.embed_tokens.weight", size, values.pieces(math.prod(size)))
        lengths = self.lengths()
        residual, added = self.node("Gather", "/model/embed_tokens/Gather", [embeddings, "input_ids"]), None
        for layer in range(shapes.layers):
            x, residual = self.norm(layer, "input", shapes.hidden, residual, added)
            added = self.attention(layer, x, lengths, shapes)
            x, residual = self.norm(layer, "post_attention", shapes.hidden, residual, added)
            added = self.feed_forward(layer, x, shapes)
        x, _ = self.norm(shapes.layers, "final_norm", shapes.hidden, residual, added)
        self.product("/lm_head", x, shapes.hidden, shapes.vocabulary, "logits")


def signature(shapes: Shapes, takes_positions: bool) -> tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]:
    def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        names = [f"{prefix}.{layer}.{part}" for part in ["key", "value"] for layer in range(shapes.layers)]
        shape: list[str | int] = ["batch_size", shapes.kv_heads, length, "kv_cache_dim"]
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT16, shape) for name in names]

    lengths = {
        "input_ids": "sequence_length",
        "attention_mask": "total_sequence_length",
    } | ({"position_ids": "sequence_length"} if takes_positions else {})
    ids = [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch_size", n]) for name, n in lengths.items()]
    logits = helper.make_tensor_value_info(
        "logits", TensorProto.FLOAT16, ["batch_size", "sequence_length", shapes.vocabulary]
    )
    return ids + caches("past_key_values", "past_sequence_length"), [
        logits,
        *caches("present", "total_sequence_length"),
    ]


def config(shapes: Shapes, form: type[Builder]) -> dict[str, Any]:
    parts = ["key", "value"]
    inputs = {name: name for name in ["input_ids", "attention_mask", *["position_ids"] * form.takes_positions]}
    decoder = {
        "session_options": {"provider_options": [{"dml": {}}]},
        "filename": "model.onnx",
        "head_size": shapes.head,
        "hidden_size": shapes.hidden,
        "inputs": inputs | {f"past_{part}_names": f"past_key_values.%d.{part}" for part in parts},
        "outputs": {"logits": "logits"} | {f"present_{part}_names": f"present.%d.{part}" for part in parts},
        "num_attention_heads": shapes.heads,
        "num_hidden_layers": shapes.layers,
        "num_key_value_heads": shapes.kv_heads,
    }
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2, "vocab_size": shapes.vocabulary}
    model = {"type": form.kind, "context_length": shapes.context, "decoder": decoder, **tokens}
    return {"model": model, "search": {"max_length": shapes.context, "past_present_share_buffer": True}}


def write_folder(folder: Path, shapes: Shapes, form: type[Builder] = Builder) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "model.onnx.data").open("wb") as data:
        builder = form(data)
        builder.decoder(shapes)
    graph = helper.make_graph(builder.nodes, "main_graph", *signature(shapes, form.takes_positions), builder.weights)
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), folder / "model.onnx")
    # Last, since it marks the folder as complete.
    (folder / "genai_config.json").write_text(json.dumps(config(shapes, form), indent=4))


if __name__ == "__main__":
    for name in sys.argv[2:]:
        write_folder(Path(sys.argv[1], name), LLAMAS[name])
