"""llama.cpp as a peer: its model file, and its library through ctypes."""

import ctypes
import functools
import math
from pathlib import Path

import numpy as np
from gpt_oss import EMBEDDING_SPREAD, Mixture
from llamas import BLOCK, EPSILON, ROPE_BASE, Array, Builder, Noise, Shapes, random_blocks
from qwen35 import Hybrid


def tensors(shapes: Shapes) -> tuple[dict[str, tuple[int, ...]], dict[str, tuple[int, ...]]]:
    """The shapes of the quantised tensors, and of those in f32."""
    hidden, wide, narrow, heads = shapes.hidden, shapes.intermediate, shapes.kv_width, shapes.heads * shapes.head
    attention = {"attn_q": (heads, hidden), "attn_k": (narrow, hidden), "attn_v": (narrow, hidden)}
    forward = {"ffn_gate": (wide, hidden), "ffn_up": (wide, hidden), "ffn_down": (hidden, wide)}
    matrices: dict[str, tuple[int, ...]] = {**attention, "attn_output": (hidden, heads)}
    floats: dict[str, tuple[int, ...]] = {"attn_norm.weight": (hidden,)}
    if isinstance(shapes, Mixture):
        matrices |= {f"{name}_exps": (shapes.experts, *shape) for name, shape in forward.items()}
        matrices["ffn_gate_inp"] = (shapes.experts, hidden)
        floats |= {f"{name}.bias": shape[:-1] for name, shape in matrices.items()}
        floats |= {"post_attention_norm.weight": (hidden,), "attn_sinks.weight": (shapes.heads,)}
    else:
        matrices |= forward
        floats["ffn_norm.weight"] = (hidden,)
    layers = [shapes.gguf_layer(n) if isinstance(shapes, Hybrid) else (matrices, floats) for n in range(shapes.layers)]
    return (
        {f"{name}.weight": (shapes.vocabulary, hidden) for name in ["token_embd", "output"]}
        | {f"blk.{n}.{name}.weight": shape for n, (own, _) in enumerate(layers) for name, shape in own.items()},
        {"output_norm.weight": (hidden,)}
        | {f"blk.{n}.{name}": shape for n, (_, own) in enumerate(layers) for name, shape in own.items()},
    )


def write_gguf(path: Path, shapes: Shapes) -> None:
    """The same shapes as the model folder's, in Q4_0, which has the same blocks and scales."""
    import gguf

    unfinished = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(unfinished, {Shapes: "llama", Mixture: "gpt-oss", Hybrid: "qwen35"}[type(shapes)])
    writer.add_context_length(shapes.context)
    writer.add_embedding_length(shapes.hidden)
    writer.add_feed_forward_length(shapes.intermediate)
    writer.add_block_count(shapes.layers)
    writer.add_head_count(shapes.heads)
    writer.add_head_count_kv(shapes.kv_heads)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_rope_freq_base(ROPE_BASE)
    writer.add_vocab_size(shapes.vocabulary)
    writer.add_tokenizer_model("none")
    nibbles, scales = random_blocks()
    blocks = Noise(np.hstack([scales[:, None].view(np.uint8), nibbles]))
    embeddings = blocks
    if isinstance(shapes, Mixture):
        writer.add_key_length(shapes.head)
        writer.add_value_length(shapes.head)
        writer.add_expert_count(shapes.experts)
        writer.add_expert_used_count(shapes.choices)
        writer.add_expert_feed_forward_length(shapes.intermediate)
        writer.add_sliding_window(shapes.window)
        large = scales * np.float16(EMBEDDING_SPREAD / Builder.embedding_spread)
        embeddings = Noise(np.hstack([large[:, None].view(np.uint8), nibbles]))

    for name, value in shapes.gguf_settings().items() if isinstance(shapes, Hybrid) else []:
        getattr(writer, f"add_{name}")(value)

    @functools.cache
    def made(noise: Noise, shape: tuple[int, ...]) -> Array:
        return np.concatenate(noise.pieces(math.prod(shape) // BLOCK)).reshape(*shape[:-1], -1)

    matrices, floats = tensors(shapes)
    for name, shape in matrices.items():
        noise = embeddings if name == "token_embd.weight" else blocks
        writer.add_tensor(name, made(noise, shape), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    for name, shape in floats.items():
        writer.add_tensor(name, np.full(shape, 1 if "norm" in name else -0.1 if "ssm_a" in name else 0.004, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(path)


class Parameters(ctypes.Structure):
    """Room for a struct of defaults, whose layout changes between releases. A context's begins with its length."""

    _fields_ = (("words", ctypes.c_uint32 * 128),)


class Batch(ctypes.Structure):
    _fields_ = (("words", ctypes.c_uint64 * 7),)


class LlamaCpp:
    """Greedy generation with llama.cpp's defaults, which put every layer on the GPU and use flash attention."""

    def __init__(self, libraries: Path, model: Path, shapes: Shapes) -> None:
        found = sorted(libraries.glob("libllama.*so")) or sorted(libraries.glob("libllama.*"))
        if not found:
            raise FileNotFoundError(f"there is no libllama in {libraries}")
        self.library = library = ctypes.CDLL(str(found[0]), ctypes.RTLD_GLOBAL)
        library.ggml_backend_load_all_from_path(bytes(libraries))
        library.llama_backend_init()
        library.llama_model_default_params.restype = library.llama_context_default_params.restype = Parameters
        library.llama_batch_get_one.restype = Batch
        library.llama_get_logits_ith.restype = ctypes.POINTER(ctypes.c_float)
        for function in (library.llama_model_load_from_file, library.llama_init_from_model, library.llama_get_memory):
            function.restype = ctypes.c_void_p
        self.model = ctypes.c_void_p(
            library.llama_model_load_from_file(bytes(model), library.llama_model_default_params())
        )
        if not self.model:
            raise RuntimeError(f"llama.cpp cannot load {model}")
        self.context, self.capacity, self.vocabulary = ctypes.c_void_p(), 0, shapes.vocabulary
        self.token = np.zeros(1, np.int32)

    def reset(self, max_length: int) -> None:
        """Its cache has a fixed size, so it gets just the room that is asked for."""
        library = self.library
        if max_length != self.capacity:
            library.llama_free(self.context)
            parameters = library.llama_context_default_params()
            parameters.words[0] = self.capacity = max_length
            self.context = ctypes.c_void_p(library.llama_init_from_model(self.model, parameters))
            if not self.context:
                raise RuntimeError(f"llama.cpp cannot make a context of {max_length} tokens")
        library.llama_memory_clear(ctypes.c_void_p(library.llama_get_memory(self.context)), False)

    def prefill(self, tokens: Array) -> None:
        most = self.library.llama_n_batch(self.context)
        for start in range(0, len(tokens), most):
            self.run(tokens[start : start + most])
        self.token[0] = self.logits().argmax()

    def decode(self) -> None:
        self.run(self.token)
        self.token[0] = self.logits().argmax()

    def logits(self) -> Array:
        return np.ctypeslib.as_array(self.library.llama_get_logits_ith(self.context, -1), (self.vocabulary,))

    def run(self, tokens: Array) -> None:
        batch = self.library.llama_batch_get_one(ctypes.c_void_p(tokens.ctypes.data), len(tokens))
        if status := self.library.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
