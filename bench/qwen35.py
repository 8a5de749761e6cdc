"""Write Qwen3.5's shapes with seeded weights: `qwen35.py FOLDER NAME...`.

Each has the nodes that onnxruntime-genai's builder writes with `-p int4 -e cuda`.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from llamas import EPSILON, ROPE_BASE, Array, Builder, Shapes, write_folder
from onnx import TensorProto, helper

TAPS = 4
Tensors = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Hybrid(Shapes):
    """Every `period`th layer has attention, and the others have linear attention, with these heads."""

    period: int = 4
    key_heads: int = 16
    value_heads: int = 32
    linear_head: int = 128
    sections: tuple[int, int, int] = (11, 11, 10)

    @property
    def linear_widths(self) -> list[int]:
        """Of the queries, the keys and the values."""
        return [heads * self.linear_head for heads in (self.key_heads, self.key_heads, self.value_heads)]

    def is_linear(self, layer: int) -> bool:
        return (layer + 1) % self.period != 0

    def gguf_settings(self) -> dict[str, Any]:
        """By the `add_` method of gguf's writer that takes each."""
        return {
            "key_length": self.head,
            "value_length": self.head,
            "rope_dimension_count": 2 * sum(self.sections),
            "rope_dimension_sections": [*self.sections, 0],
            "full_attention_interval": self.period,
            "ssm_conv_kernel": TAPS,
            "ssm_state_size": self.linear_head,
            "ssm_group_count": self.key_heads,
            "ssm_time_step_rank": self.value_heads,
            "ssm_inner_size": self.linear_widths[2],
        }

    def gguf_layer(self, layer: int) -> tuple[Tensors, Tensors]:
        """The shapes of a layer's quantised tensors, and of those in f32."""
        hidden, wide, width = self.hidden, self.intermediate, self.heads * self.head
        matrices: Tensors = {"ffn_gate": (wide, hidden), "ffn_up": (wide, hidden), "ffn_down": (hidden, wide)}
        floats: Tensors = {"attn_norm.weight": (hidden,), "post_attention_norm.weight": (hidden,)}
        if not self.is_linear(layer):
            matrices |= {"attn_q": (2 * width, hidden), "attn_output": (hidden, width)}
            matrices |= dict.fromkeys(["attn_k", "attn_v"], (self.kv_width, hidden))
            return matrices, floats | dict.fromkeys(["attn_q_norm.weight", "attn_k_norm.weight"], (self.head,))
        channels, values = sum(self.linear_widths), self.linear_widths[2]
        matrices |= {"attn_qkv": (channels, hidden), "attn_gate": (values, hidden), "ssm_out": (hidden, values)}
        matrices |= dict.fromkeys(["ssm_alpha", "ssm_beta"], (self.value_heads, hidden))
        floats |= {"ssm_conv1d.weight": (channels, TAPS), "ssm_norm.weight": (self.linear_head,)}
        return matrices, floats | dict.fromkeys(["ssm_dt.bias", "ssm_a"], (self.value_heads,))


HYBRIDS = {
    "qwen9b": Hybrid(4096, 12288, 32, heads=16, kv_heads=4, vocabulary=248_320, context=262_144, head_size=256),
    "qwentiny": Hybrid(
        64,
        64,
        2,
        heads=2,
        kv_heads=1,
        vocabulary=384,
        context=16_384,
        head_size=32,
        period=2,
        key_heads=2,
        value_heads=4,
        linear_head=16,
        sections=(4, 2, 2),
    ),
}


class Qwen35(Builder):
    kind = "qwen3_5_text"

    def rotary_tables(self, shapes: Shapes) -> None:
        assert isinstance(shapes, Hybrid)
        pairs = sum(shapes.sections)
        angles = np.outer(np.arange(shapes.context), ROPE_BASE ** -(np.arange(pairs) / pairs))
        for name, table in [("cos_cache", np.cos(angles)), ("sin_cache", np.sin(angles))]:
            self.given(name, table.astype(np.float32))

    def given(self, name: str, array: Array) -> str:
        return self.weight(name, list(array.shape), [array])

    def small(self, name: str, shape: list[int]) -> str:
        return self.weight(name, shape, self.scales.pieces(int(np.prod(shape))))

    def reshape(self, name: str, x: str, shape: list[int]) -> str:
        return self.node("Reshape", f"{name}/Reshape", [x, self.given(f"{name}/shape", np.array(shape, np.int64))])

    def split(self, name: str, x: str, sizes: list[int]) -> list[str]:
        outputs = [f"{name}/Split/output_{index}" for index in range(len(sizes))]
        self.node(
            "Split", f"{name}/Split", [x, self.given(f"{name}/sizes", np.array(sizes, np.int64))], outputs, axis=-1
        )
        return outputs

    def attention(self, layer: int, x: str, lengths: list[str], shapes: Shapes) -> str:
        assert isinstance(shapes, Hybrid)
        if shapes.is_linear(layer):
            return self.linear_attention(layer, x, shapes)
        path, size, width = f"/model/layers.{layer}/attn", shapes.head, shapes.heads * shapes.head
        widths = [2 * width, shapes.kv_width, shapes.kv_width]
        both, key, value = self.split(path, self.product(f"{path}/qkv_proj", x, shapes.hidden, sum(widths)), widths)
        parts = self.split(f"{path}/q_gate", self.reshape(f"{path}/q_gate", both, [0, 0, -1, 2 * size]), [size, size])
        query, gate = (self.reshape(part, part, [0, 0, width]) for part in parts)
        normed = []
        for name, part, heads in [(f"{path}/q", query, shapes.heads), (f"{path}/k", key, shapes.kv_heads)]:
            inputs = [self.reshape(name, part, [0, -1, size]), self.given(f"{name}/gain", np.ones(size, np.float16))]
            rows = self.node("SimplifiedLayerNormalization", f"{name}/norm", inputs, epsilon=EPSILON, axis=-1)
            normed.append((name, self.reshape(f"{name}/norm", rows, [0, -1, heads * size]), heads))
        inputs = [*(self.rotate(*each, shapes) for each in normed), value]
        attended = self.node(
            "GroupQueryAttention",
            f"{path}/GroupQueryAttention",
            [*inputs, f"past_key_values.{layer}.key", f"past_key_values.{layer}.value", *lengths],
            [f"{path}/GroupQueryAttention/output_0", f"present.{layer}.key", f"present.{layer}.value"],
            num_heads=shapes.heads,
            kv_num_heads=shapes.kv_heads,
        )
        gated = self.node("Mul", f"{path}/gate/Mul", [attended, self.node("Sigmoid", f"{path}/gate/Sigmoid", [gate])])
        return self.product(f"{path}/o_proj", gated, width, shapes.hidden)

    def rotate(self, name: str, x: str, heads: int, shapes: Hybrid) -> str:
        inputs = [
            self.node("Cast", f"{name}/Cast", [x], to=TensorProto.FLOAT),
            "position_ids",
            "cos_cache",
            "sin_cache",
        ]
        settings = {
            "mrope_section": shapes.sections,
            "mrope_layout": 1,
            "rotary_embedding_dim": 2 * sum(shapes.sections),
        }
        turned = self.node("MRotaryEmbedding", f"{name}/rotary", inputs, None, num_heads=heads, **settings)
        return self.node("Cast", f"{name}/rotary/Cast", [turned], to=TensorProto.FLOAT16)

    def linear_attention(self, layer: int, x: str, shapes: Hybrid) -> str:
        path, widths, size = f"/model/layers.{layer}/linear_attn", shapes.linear_widths, shapes.linear_head
        heads, channels = shapes.value_heads, sum(widths)
        mixed = self.product(f"{path}/qkv_proj", x, shapes.hidden, channels)
        gate = self.product(f"{path}/z_proj", x, shapes.hidden, widths[2])
        b, a = (
            self.node("MatMul", f"{path}/{n}", [x, self.small(f"{path}/{n}.w", [shapes.hidden, heads])]) for n in "ba"
        )

        inputs = [self.node("Transpose", f"{path}/Transpose", [mixed], perm=[0, 2, 1])]
        inputs += [self.small(f"{path}/taps", [channels, 1, TAPS]), self.small(f"{path}/bias", [channels])]
        outputs = [f"{path}/conv/output_0", f"present.{layer}.conv"]
        self.node("CausalConvWithState", f"{path}/conv", [*inputs, f"past.{layer}.conv"], outputs, activation="silu")
        *parts, value = self.split(path, self.node("Transpose", f"{path}/back", outputs[:1], perm=[0, 2, 1]), widths)
        for index, name in enumerate([f"{path}/q", f"{path}/k"]):
            apart = self.reshape(name, parts[index], [0, 0, shapes.key_heads, size])
            parts[index] = self.reshape(f"{name}/unit", self.node("LpNormalization", name, [apart]), [0, 0, widths[0]])
        query = self.node(
            "Mul", f"{path}/scaled", [parts[0], self.given(f"{path}/scale", np.array(size**-0.5, np.float16))]
        )

        settings = [
            self.given(f"{path}/{name}", np.full(heads, -0.1, np.float32)) for name in ["dt_bias", "decay_scale"]
        ]
        gates = [f"{path}/decay", f"{path}/beta"]
        self.node("LinearAttentionGate", f"{path}/LinearAttentionGate", [a, *settings, b], gates)
        read = self.node(
            "LinearAttention",
            f"{path}/LinearAttention",
            [query, parts[1], value, f"past.{layer}.recurrent", *gates],
            [f"{path}/LinearAttention/output_0", f"present.{layer}.recurrent"],
            q_num_heads=shapes.key_heads,
            kv_num_heads=heads,
            scale=1.0,
        )
        inputs = [read, self.given(f"{path}/gain", np.ones(size, np.float16)), gate]
        normed = self.node("GatedRMSNorm", f"{path}/GatedRMSNorm", inputs, epsilon=EPSILON)
        return self.product(f"{path}/out_proj", normed, widths[2], shapes.hidden)


def write_hybrid(folder: Path, shapes: Hybrid) -> None:
    """Writes it with a Llama's inputs and outputs, and then gives the linear layers their own."""
    unfinished = folder.with_suffix(".unfinished")
    write_folder(unfinished, shapes, Qwen35)
    model = onnx.load(unfinished / "model.onnx", load_external_data=False)
    config = json.loads((unfinished / "genai_config.json").read_text())
    states = {
        "key": ("conv", [sum(shapes.linear_widths), TAPS - 1]),
        "value": ("recurrent", [shapes.value_heads, shapes.linear_head, shapes.linear_head]),
    }
    for tense, section, values in [("past", "inputs", model.graph.input), ("present", "outputs", model.graph.output)]:
        config["model"]["decoder"][section] |= {f"{tense}_{n}_names": f"{tense}.%d.{n}" for n, _ in states.values()}
        for value in values:
            match value.name.split("."):
                case ["position_ids"]:
                    shape: list[int | str] = [3, "batch_size", "sequence_length"]
                    value.CopyFrom(helper.make_tensor_value_info(value.name, TensorProto.INT64, shape))
                case [_, layer, part] if shapes.is_linear(int(layer)):
                    name, shape = f"{tense}.{layer}.{states[part][0]}", ["batch_size", *states[part][1]]
                    value.CopyFrom(helper.make_tensor_value_info(name, TensorProto.FLOAT16, shape))
    onnx.save(model, unfinished / "model.onnx")
    (unfinished / "genai_config.json").write_text(json.dumps(config, indent=4))
    unfinished.rename(folder)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        write_hybrid(Path(sys.argv[1], name), HYBRIDS[name])
