"""Record in `text.json` what transformers makes of texts and chat templates, and what onnxruntime-genai decodes."""

import json
from pathlib import Path

import onnxruntime_genai as og
import transformers

HERE = Path(__file__).parent
TEXTS = ["The dog", " The  lazy\tdog\r\n\n", "Naïve café, 世界, 🙂 ¬\xad\x7f", "12345 it's THE end?!"]
SPECIAL = {
    "llama-cpu-fp32": "<|im_start|>user\nThe dog<|im_end|> the<|endoftext|>",
    "gemma3-cpu-int4": "<s><|user|>\nThe dog</s> the<|assistant|>the",
}
CALL = {"name": "weather", "arguments": {"city": "Zürich <1>", "days": 2}}
MESSAGES = [
    {"role": "user", "content": "  What's the weather?\n"},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nWait.", "tool_calls": [{"function": CALL}]},
    {"role": "tool", "content": "sunny"},
]
PARAMETERS = {"type": "object", "required": [], "z": {}, "b": [1.0, 1e-7, 1e22, -0.5, None, True, 'é"\n🙂']}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]
TEMPLATES = [
    "{{ tools | tojson }}",
    "{{ tools | tojson(indent=4) }}",
    "{{ tools | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
    "{{ messages[1].tool_calls[0].function }} {{ [none, true, 1.0, 'a'] }} {{ none }} {{ false }} {{ missing }}",
    "{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ add_generation_prompt }} {{ documents is none }}",
    "{% for m in messages %}\n  {% if m.role == 'user' %}\n  {{ m.content | trim }}\n  {% endif %}\n{% endfor %}\n.\n",
    "{% for m in messages %}\r\n{{ m.role }}\r\n{% endfor %}",
    "{{ messages[1].content.split('</think>')[-1].lstrip('\\n') }}|{{ messages[0].content.strip().upper() }}",
    "{{ messages[0].content.startswith(('a', ' ')) }} {{ messages[2].get('name', 'x') }} {{ 'a b'.title() }}",
    "{% for k, v in messages[1].tool_calls[0].function.arguments.items() %}{{ k }}={{ v | string }};{% endfor %}",
    "{% set ns = namespace(n=0) %}{% for m in messages[::-1] %}{% set ns.n = ns.n + loop.index0 %}"
    "{% if loop.index == 2 %}{% break %}{% endif %}{% endfor %}{{ ns.n }}",
    "{{ messages | selectattr('role', 'equalto', 'tool') | map(attribute='content') | list | length }}",
    "{{ none is iterable }} {{ 'a' is iterable }} {{ 'a' is sequence }} {{ {} is sequence }} {{ 1 is sequence }}",
    "{{ 'tool_calls' in messages[1] }} {{ messages[0].tool_calls is defined }} {{ messages[0] is mapping }}",
    "{% macro row(m) %}<{{ m.role }}>{% endmacro %}{% for m in messages %}{{ row(m) ~ loop.last }}{% endfor %}",
    "a {%- generation -%} b {% endgeneration %} generation %}",
    "{{ strftime_now('%d %b %Y') | length }}",
]


def record_texts(folder):
    reference, theirs = transformers.AutoTokenizer.from_pretrained(HERE / folder), og.Tokenizer(str(HERE / folder))
    for text in [*TEXTS, SPECIAL[folder]]:
        plain, whole = (reference.encode(text, add_special_tokens=adds) for adds in (False, True))
        decoded = [theirs.decode(plain), theirs.decode(whole)] if text in TEXTS else None
        yield {"folder": folder, "text": text, "tokens": plain, "with_special_tokens": whole, "decoded": decoded}


if __name__ == "__main__":
    tokenizer = transformers.AutoTokenizer.from_pretrained(HERE / "llama-cpu-fp32")
    options = {"tools": TOOLS, "tokenize": False, "add_generation_prompt": True}
    rendered = {text: tokenizer.apply_chat_template(MESSAGES, chat_template=text, **options) for text in TEMPLATES}
    texts = [case for folder in SPECIAL for case in record_texts(folder)]
    record = {"texts": texts, "messages": MESSAGES, "tools": TOOLS, "templates": rendered}
    (HERE / "text.json").write_text(json.dumps(record) + "\n")
