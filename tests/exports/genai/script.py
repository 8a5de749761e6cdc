"""A user's script for onnxruntime-genai: `python script.py llama-cpu-fp32 > script.txt`.

The tests run it with its import changed, and expect the same output.
"""

import json
import sys

import numpy as np
import onnxruntime_genai as og


def show(label, value):
    if isinstance(value, np.ndarray):
        value = (str(value.dtype), value.shape, value.tolist())
    print(f"{label}: {value!a}")


def start(model, **options):
    params = og.GeneratorParams(model)
    params.set_search_options(**options)
    return og.Generator(model, params)


def finish(generator):
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0)


config = og.Config(sys.argv[1])
config.clear_providers()
config.overlay(json.dumps({"search": {"max_length": 60, "num_beams": 1, "num_return_sequences": 1, "batch_size": 1}}))
model = og.Model(config)
tokenizer = og.Tokenizer(model)
show("model", (model.type, tokenizer.bos_token_id, tokenizer.pad_token_id, tokenizer.to_token_id("<|im_end|>")))
show("end tokens", tokenizer.eos_token_ids)
show("options", og.GeneratorParams(model).get_search_options())

messages = json.dumps([{"role": "system", "content": "You are helpful."}, {"role": "user", "content": "Hello, 世界"}])
prompt = tokenizer.apply_chat_template(messages=messages, tools="", template_str="", add_generation_prompt=True)
tokens = tokenizer.encode(prompt)
show("prompt", prompt)
show("tokens", tokens)

generator = start(model, do_sample=False)
generator.append_tokens(tokens)
logits = generator.get_logits()
show("logits", (logits.dtype, logits.shape, int(logits.argmax()), round(float(logits.max()), 2)))
while not generator.is_done():
    generator.generate_next_token()
show("latest", generator.get_next_tokens())
show("count", generator.token_count())
show("greedy", generator.get_sequence(0))

generator.rewind_to(len(tokens) - 4)
generator.append_tokens(tokenizer.encode(" the fox"))
show("rewound", finish(generator))

generator.rewind_to(0)
generator.append_tokens(tokens[:9].tolist())
stream = tokenizer.create_stream()
for forced in tokenizer.encode("Naïve dog 🙂"):
    logits = generator.get_logits()
    logits[0, -1, forced] = 100
    generator.set_logits(logits)
    generator.generate_next_token()
    print(ascii(stream.decode(generator.get_next_tokens()[0]))[1:-1], end="")
print()

logits = generator.get_logits()
logits[0, -1, tokenizer.eos_token_ids[0]] = 100
generator.set_logits(logits)
generator.generate_next_token()
show("ended", (generator.is_done(), generator.token_count(), generator.get_next_tokens().tolist()))
generator.append_tokens(tokens[:5])
show("next turn", finish(generator))
del generator

for options in [{"repetition_penalty": 1.5}, {"do_sample": True, "top_k": 1, "temperature": 0.7, "random_seed": 3}]:
    generator = start(model, **options)
    generator.append_tokens(tokens)
    show(str(options), finish(generator))

batch = tokenizer.encode_batch(["The quick brown fox", "The dog"])
show("batch", (batch.shape(), tokenizer.decode_batch(batch)))
show("padded", batch.as_numpy())
generator = start(model, batch_size=2, max_length=12)
generator.append_tokens(batch)
show("first", finish(generator))
show("second", generator.get_sequence(1))
show("latest", generator.get_next_tokens())
