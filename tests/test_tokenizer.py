"""Tokenizers and chat templates, against what transformers and onnxruntime-genai gave in exports/genai/text.json."""

import json
import random
import shutil
from datetime import datetime
from pathlib import Path

import onnxruntime_ep_vulkan.genai as og
import pytest

FOLDERS = Path(__file__).parent / "exports/genai"
BYTE_LEVEL, SENTENCE_PIECE = FOLDERS / "llama-cpu-fp32", FOLDERS / "gemma3-cpu-int4"
RECORD = json.loads((FOLDERS / "text.json").read_text())
HELLO = json.dumps([{"role": "user", "content": "Hello"}])
NESTING = "{%% set s = namespace(x=[]) %%}{%% for _ in range(99999) %%}{%% %s %%}{%% endfor %%}"
DOUBLING = "{%% set s = namespace(x='x' * 9999) %%}{%% for _ in range(60) %%}{%% set s.x = %s %%}{%% endfor %%}"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SENTENCE_PIECE, tmp_path / "model", ignore=shutil.ignore_patterns("model.*"))


def change(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | fields))


def streamed(tokenizer, tokens):
    stream = tokenizer.create_stream()
    return [stream.decode(token) for token in tokens]


@pytest.mark.parametrize("case", RECORD["texts"], ids=lambda case: ascii(case["text"]))
def test_texts_encode_as_in_transformers_and_decode_as_in_onnxruntime_genai(case):
    tokenizer = og.Tokenizer(FOLDERS / case["folder"])
    assert tokenizer.encode(case["text"]).tolist() == case["tokens"]
    tokenizer.update_options(add_special_tokens="true")
    assert tokenizer.encode(case["text"]).tolist() == case["with_special_tokens"]
    if case["decoded"]:
        assert [tokenizer.decode(case[key]) for key in ("tokens", "with_special_tokens")] == case["decoded"]
    else:
        assert tokenizer.decode(case["tokens"]).removeprefix("user").startswith("\nThe dog the")
        tokenizer.update_options(skip_special_tokens=False)
        assert tokenizer.decode(case["tokens"]) == case["text"]


@pytest.mark.parametrize("source", [BYTE_LEVEL, SENTENCE_PIECE])
def test_a_stream_gives_whole_characters_as_soon_as_it_can(source):
    tokenizer, seeded = og.Tokenizer(source), random.Random(0)
    tokenizer.update_options(add_special_tokens=True)
    assert streamed(tokenizer, tokenizer.encode("x𝄞x"))[-5:] == ["", "", "", "𝄞", "x"]
    for _ in range(100):
        text = "a" + "".join(seeded.choices([" ", " the", "\n", "\0", "é", "世", "🙂", "\ufffd", "dog"], k=12))
        assert "".join(streamed(tokenizer, tokenizer.encode(text))) == text


def test_any_bytes_decode_as_python_decodes_them():
    tokenizer, seeded = og.Tokenizer(SENTENCE_PIECE), random.Random(0)
    for _ in range(200):
        data = bytes(seeded.choices(b"a\x80\xa0\xbf\xc3\xe4\xed\xf0\x9f\xff", k=8))
        tokens = [tokenizer.to_token_id(f"<0x{byte:02X}>") for byte in data]
        assert tokenizer.decode(tokens) == data.decode(errors="replace")


def test_the_space_that_an_older_tokenizer_puts_after_each_special_token_is_taken_back(folder):
    steps = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    change(folder / "tokenizer.json", normalizer={"type": "Sequence", "normalizers": steps}, pre_tokenizer=None)
    tokenizer, text = og.Tokenizer(folder), "<|user|>the dog<|assistant|> the"
    tokenizer.update_options(skip_special_tokens="false")
    assert tokenizer.encode(text)[1] == tokenizer.to_token_id("▁the")
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_the_files_own_truncation_and_padding_are_not_applied(folder):
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 99}, "direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "<unk>"}
    change(folder / "tokenizer.json", truncation=truncation, padding=padding)
    text = "The quick brown fox"
    assert og.Tokenizer(folder).encode(text).tolist() == og.Tokenizer(SENTENCE_PIECE).encode(text).tolist()


def test_odd_tokens():
    tokenizer = og.Tokenizer(BYTE_LEVEL)
    assert tokenizer.decode([]) == tokenizer.decode([10**6]) == ""
    assert tokenizer.to_token_id("no such token") == -1
    assert tokenizer.encode_batch([]).shape() == [0, 0]
    assert tokenizer.encode("").tolist() == []
    with pytest.raises(RuntimeError, match="-1 is not a token"):
        tokenizer.decode([-1])
    for tokens in [[2**32 + 70], [1.5], "text"]:
        with pytest.raises(TypeError, match="whole numbers"):
            tokenizer.decode(tokens)


@pytest.mark.parametrize("template", RECORD["templates"])
def test_templates_render_as_in_transformers(template):
    messages, tools = json.dumps(RECORD["messages"]), json.dumps(RECORD["tools"])
    rendered = og.Tokenizer(BYTE_LEVEL).apply_chat_template(messages, tools=tools, template_str=template)
    assert rendered == RECORD["templates"][template]


def test_a_template_gets_the_date_and_the_users_variables():
    tokenizer = og.Tokenizer(BYTE_LEVEL)
    tokenizer.update_options(chat_template_kwargs='{"enable_thinking": false}')
    before = datetime.now()
    text = tokenizer.apply_chat_template(HELLO, template_str="{{ strftime_now('%d %B %Y') }} {{ enable_thinking }}")
    assert text in {f"{moment:%d %B %Y} False" for moment in (before, datetime.now())}


def test_a_namespace_keeps_its_values_and_the_white_space_around_them():
    template = (
        "{% set s = namespace() %}a {% set s.x = [(1, '%}'), {'z': 2, 'b': none}] -%}  b{% set s.y = s.x[::-1] %}\n"
        "c{% set s.z %}d{% endset +%}\n{{ s.x }} {{ s.y | length }}{{ s.z }}"
    )
    text = og.Tokenizer(BYTE_LEVEL).apply_chat_template(HELLO, template_str=template)
    assert text == "a bc\n[(1, '%}'), {'z': 2, 'b': None}] 2d"


def test_the_template_may_be_in_the_config_under_a_name(folder):
    assert og.Tokenizer(folder).apply_chat_template(HELLO, add_generation_prompt=False) == "<s><|user|>\nHello</s>\n"
    (folder / "chat_template.jinja").unlink()
    with pytest.raises(RuntimeError, match="has no chat template"):
        og.Tokenizer(folder).apply_chat_template(HELLO)
    change(folder / "tokenizer_config.json", chat_template="{{ eos_token }}", eos_token={"content": "END"})
    assert og.Tokenizer(folder).apply_chat_template(HELLO) == "END"
    named = [{"name": name, "template": name} for name in ("tool_use", "default")]
    change(folder / "tokenizer_config.json", chat_template=named)
    assert og.Tokenizer(folder).apply_chat_template(HELLO) == "default"
    assert og.Tokenizer(folder).apply_chat_template(HELLO, tools="[]") == "tool_use"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("\n{{ raise_exception('Roles must alternate') }}", r"Roles must alternate \(line 2\)"),
        ("{% if %}", "syntax error"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "runs for too long"),
        ("{% for a in range(9999) %}{{ 'x' * 9999 }}{% endfor %}", "writes too much"),
        (DOUBLING % "s.x ~ s.x", "too much memory"),
        (DOUBLING % "[s.x, s.x]" + "{{ s.x | tojson }}", "too much memory"),
        ("{{ '{:99999999999}'.format(1) }}", "too much memory"),
        (NESTING % "set s.x = [s.x]", "nests values too deeply"),
        (NESTING % "set (s.y, s.x) = (0, {'a': namespace(b=s.x)})", "nests values too deeply"),
        (NESTING % "set s.x | default([s.x], true) %}{% endset", "nests values too deeply"),
        ("{% set s = namespace() %}{% set s.x = s %}{{ s == s.x }}", "nests values too deeply"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{% include 'tokenizer.json' %}", "not found"),
    ],
)
def test_a_bad_template_is_an_error_that_names_its_file(folder, template, message):
    (folder / "chat_template.jinja").write_text(template)
    with pytest.raises(RuntimeError, match=rf"chat_template\.jinja failed: .*{message}"):
        og.Tokenizer(folder).apply_chat_template(HELLO)


def test_a_long_conversation_renders_but_buys_a_template_little_memory():
    tokenizer, long = og.Tokenizer(BYTE_LEVEL), json.dumps([{"role": "user", "content": "Hello " * 100}] * 2000)
    assert tokenizer.apply_chat_template(long).count("Hello") == 200_000
    with pytest.raises(RuntimeError, match="too much memory"):
        tokenizer.apply_chat_template(
            long, template_str="{{ (messages[0].content * 100000).replace(' ', ' ' * 60) | length }}"
        )


def test_bad_arguments_and_files_are_named(folder):
    tokenizer = og.Tokenizer(folder)
    with pytest.raises(RuntimeError, match="messages must be a JSON array of objects"):
        tokenizer.apply_chat_template("Hello")
    with pytest.raises(RuntimeError, match="tools must be a JSON array"):
        tokenizer.apply_chat_template(HELLO, tools="{")
    with pytest.raises(RuntimeError, match='no tokenizer option "lower_case"'):
        tokenizer.update_options(lower_case="true")
    (folder / "tokenizer.json").write_text('{"model": {}}')
    with pytest.raises(RuntimeError, match=r"tokenizer\.json: it is damaged"):
        og.Tokenizer(folder)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(RuntimeError, match=r"cannot read .*tokenizer\.json"):
        og.Tokenizer(folder)
