"""Embeddings and chat."""

import json

import numpy as np
from tokenizers import Padding, Tokenizer

from .subject import L2, Measure

QUERY, NEAREST = "How do I make my program run faster?", "Profile the code first, then optimise the slowest loop."
OTHERS = ["The bread needs another ten minutes in the oven.", "The museum is closed on Mondays."]


def tokenizer(path):
    return Tokenizer.from_file(str(path)).compile()


def cosine_distance(got, want):
    """Of the token that is furthest off."""
    assert got.shape == want.shape
    got, want = (array.astype(np.float64) / np.linalg.norm(array, axis=-1, keepdims=True) for array in (got, want))
    return float(1 - (got * want).sum(axis=-1).min())


def _tokens(zoo, texts):
    encodings = tokenizer(zoo.cache.get("minilm/tokenizer.json")).encode_batch(texts, padding=Padding())
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(one, field) for one in encodings], np.int64) for name, field in fields.items()}


def _search(zoo, path, measure):
    def embed(texts):
        feed = _tokens(zoo, texts)
        sums = (run(feed)["last_hidden_state"] * feed["attention_mask"][:, :, None]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    sentences = [*OTHERS, NEAREST]
    with zoo.open(path, measure) as run:
        found = sentences[np.argmax(embed(sentences) @ embed([QUERY])[0])]
    assert found == NEAREST, found
    return "finds the nearest sentence"


def minilm(zoo):
    return _search(zoo, zoo.cache.get("minilm/model.onnx"), L2)


def minilm_int8(zoo):
    path = zoo.cache.get("minilm/model_quantized.onnx")
    found = _search(zoo, path, Measure("1 - cosine", cosine_distance, 0.05))
    return f"{found}; {zoo.check_nodes(path, _tokens(zoo, [NEAREST, *OTHERS]))} nodes agree"


def smollm2(zoo):
    folder = zoo.cache.get("smollm2")
    config, words = json.loads((folder / "config.json").read_text()), tokenizer(folder / "tokenizer.json")
    prompt = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
    heads, head_size = config["num_key_value_heads"], config["hidden_size"] // config["num_attention_heads"]
    slots = [f"{layer}.{part}" for layer in range(config["num_hidden_layers"]) for part in ("key", "value")]
    cache = {f"past_key_values.{slot}": np.zeros((1, heads, 0, head_size), np.float32) for slot in slots}
    new, seen, answer = list(words.encode(prompt).ids), 0, []
    with zoo.open(folder / "model.onnx") as run:
        while len(answer) < 12 and new != [config["eos_token_id"]]:
            positions = np.arange(seen, seen + len(new), dtype=np.int64)[None]
            seen += len(new)
            feed = {"input_ids": np.array([new], np.int64), "attention_mask": np.ones((1, seen), np.int64)}
            outputs = run(feed | {"position_ids": positions} | cache)
            cache = {f"past_key_values.{slot}": outputs[f"present.{slot}"] for slot in slots}
            new = [int(outputs["logits"][0, -1].argmax())]
            answer += new
    text = words.decode(answer)
    assert "Paris" in text, text
    return f'answers "{text}"'
