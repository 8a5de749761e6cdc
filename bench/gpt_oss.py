"""Write gpt-oss's shapes with seeded weights: `gpt_oss.py FOLDER NAME...`.

Each has the nodes that onnxruntime-genai's builder writes with `-p int4 -e cuda`, with the experts' weights unpacked.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from llamas import BLOCK, Builder, Shapes, write_folder

# Embeddings that outweigh the layers' results keep tokens apart, so that they spread over the experts as real ones do.
EMBEDDING_SPREAD = 20.0


@dataclass(frozen=True)
class Mixture(Shapes):
    experts: int = 32
    choices: int = 4
    window: int = 128


MIXTURES = {
    "gptoss20b": Mixture(2880, 2880, 24, heads=64, vocabulary=201_088, head_size=64),
    "gptosstiny": Mixture(
        64, 64, 2, heads=4, kv_heads=2, vocabulary=384, context=16_384, experts=8, choices=2, window=8
    ),
}


class GptOss(Builder):
    kind, embedding_spread, takes_positions = "gptoss", EMBEDDING_SPREAD, False

    def small(self, name: str, shape: list[int]) -> str:
        return self.weight(name, shape, self.scales.pieces(int(np.prod(shape))))

    def linear(self, path: str, x: str, k: int, n: int) -> str:
        bias = self.small(path[1:].replace("/", ".") + ".Add.bias", [n])
        return self.node("Add", f"{path}/Add", [self.product(path, x, k, n), bias])

    def attention(self, layer: int, x: str, lengths: list[str], shapes: Shapes) -> str:
        assert isinstance(shapes, Mixture)
        path, width = f"/model/layers.{layer}/attn", shapes.heads * shapes.head
        packed = self.linear(f"{path}/qkv_proj", x, shapes.hidden, width + 2 * shapes.kv_width)
        sinks = self.small(f"model.layers.{layer}.attn.sinks", [shapes.heads])
        caches = [f"past_key_values.{layer}.key", f"past_key_values.{layer}.value"]
        attended = self.node(
            "GroupQueryAttention",
            f"{path}/GroupQueryAttention",
            [packed, "", "", *caches, *lengths, "cos_cache", "sin_cache", "", "", sinks],
            [f"{path}/GroupQueryAttention/output_0", f"present.{layer}.key", f"present.{layer}.value"],
            num_heads=shapes.heads,
            kv_num_heads=shapes.kv_heads,
            scale=shapes.head**-0.5,
            local_window_size=-1 if layer % 2 else shapes.window,
            do_rotary=1,
            **({} if layer % 2 else {"sliding_window_cache": 1}),
        )
        return self.linear(f"{path}/o_proj", attended, width, shapes.hidden)

    def feed_forward(self, layer: int, x: str, shapes: Shapes) -> str:
        assert isinstance(shapes, Mixture)
        path, experts = f"/model/layers.{layer}/moe", shapes.experts
        logits = self.linear(f"{path}/router", x, shapes.hidden, experts)
        shape = self.weight(f"model.layers.{layer}.moe.router.shape", [2], [np.array([-1, experts], np.int64)])
        inputs = [x, self.node("Reshape", f"{path}/router/Reshape", [logits, shape])]
        sizes = {"gate_up": (2 * shapes.intermediate, shapes.hidden), "down": (shapes.hidden, shapes.intermediate)}
        for part, (n, k) in sizes.items():
            stem = f"model.layers.{layer}.moe.experts.{part}_proj"
            steps = self.weight(f"{stem}.qweight", [experts, n, k // 2], self.nibbles.pieces(experts * n * k // BLOCK))
            inputs += [
                steps,
                self.small(f"{stem}.scales", [experts, n, k // BLOCK]),
                self.small(f"{stem}.bias", [experts, n]),
            ]
        activation = {
            "activation_type": "swiglu",
            "activation_alpha": 1.702,
            "activation_beta": 1.0,
            "swiglu_limit": 7.0,
        }
        settings = {"k": shapes.choices, "normalize_routing_weights": 1, "swiglu_fusion": 1, "block_size": BLOCK}
        return self.node("QMoE", f"{path}/QMoE", inputs, None, **activation, **settings)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        write_folder(Path(sys.argv[1], name), MIXTURES[name], GptOss)
