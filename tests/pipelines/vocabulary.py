"""A small CLIP tokenizer."""

import json

import transformers
from tokenizers import pre_tokenizers

WORDS = "a photograph of an astronaut riding horse the painting blurry it's".split()  # noqa: SIM905


def clip_tokenizer(folder, pad_token, kind=transformers.CLIPTokenizer):
    """Its vocabulary is laid out as CLIP's: bytes, bytes that end a word, merges, and the two special tokens."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = {}
    for word in WORDS:
        symbols = [*word[:-1], f"{word[-1]}</w>"]
        merges |= dict.fromkeys(("".join(symbols[:end]), symbols[end]) for end in range(1, len(symbols)))
    tokens = [*alphabet, *(f"{byte}</w>" for byte in alphabet), *map("".join, merges)]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{left} {right}\n" for left, right in merges))
    return kind(folder / "vocab.json", folder / "merges.txt", pad_token=pad_token, model_max_length=77)
