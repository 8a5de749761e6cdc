"""Two small tokenizers, of the two kinds that language models use, each with a chat template."""

import json

import tokenizers
import transformers

VOCABULARY = 384
CORPUS = """\
The quick brown fox jumps over the lazy dog, and then the dog runs after the fox into the old forest.
You are a helpful assistant. The user asks a question, and the assistant answers it in one short sentence.
Hello there! What is the capital of France? Tell me a story about the system that the model was trained on.
There is nothing to see in the morning, when the light is low and the water is still. Naïve café, 世界, 🙂.
""".splitlines()

CHATML = """\
{%- if tools %}{{ '<|im_start|>system\\n' + tools | tojson + '<|im_end|>\\n' }}{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""
TURNS = """\
{{- bos_token }}
{%- for message in messages %}
    {%- if message['role'] == 'system' %}{{ raise_exception('System role not supported') }}{% endif %}
    {{- '<|' + message['role'] + '|>\\n' + message['content'].strip() + eos_token + '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|assistant|>\\n' }}{% endif %}"""


def train(splitter, first, **options):
    """A vocabulary that starts with `first`, and its merges."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = splitter
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=first, **options)
    tokenizer.train_from_iterator(CORPUS, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    assert len(model["vocab"]) == VOCABULARY
    return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}


def byte_level():
    splitter = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    end, start, stop = special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    parts = train(splitter, special, initial_alphabet=splitter.alphabet())
    names = {"unk_token": end, "pad_token": end, "bos_token": start, "eos_token": stop}
    return transformers.GPT2Tokenizer(**parts, **names, chat_template=CHATML)


def sentence_piece():
    roles = ["<|user|>", "<|assistant|>"]
    first = ["<unk>", "<s>", "</s>", *roles, *(f"<0x{byte:02X}>" for byte in range(256))]
    parts = train(tokenizers.pre_tokenizers.Metaspace(), first, limit_alphabet=32)
    return transformers.LlamaTokenizer(
        **parts, pad_token="<unk>", extra_special_tokens=roles, add_bos_token=True, chat_template=TURNS
    )
