"""`vonnx chat`, from a script, on pipes and on a terminal."""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import onnxruntime_ep_vulkan.genai as og
import pytest

from command import COMMAND, fails

FOLDER = Path(__file__).parent / "exports/genai/llama-cpu-fp32"
FIGURES = r"\[prompt: (\d+) tokens, (\d+) cached, .*; reply: (\d+) tokens, [\d.]+ tokens/s"
# The line editor turns bracketed paste on as it starts to read.
PROMPT = rb"\x1b\[\?2004h.*> "
ENDLESS = ["--min-length", "512"]
needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and pseudo-terminals")


def chat(*arguments, typed="", folder=FOLDER):
    done = subprocess.run(
        [*COMMAND, "chat", folder, *arguments], input=typed.encode(), capture_output=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(), done.stderr.decode()


def launch(*arguments, **streams):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A shell starts its background jobs, as these tests may be, with Ctrl-C ignored.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    return subprocess.Popen([*COMMAND, "chat", FOLDER, *arguments], **pipes | streams, preexec_fn=heed)


def read_until(descriptor, pattern):
    seen = b""
    while not re.search(pattern, seen, re.DOTALL):
        assert select.select([descriptor], [], [], 300)[0], seen
        more = os.read(descriptor, 4096)
        assert more, seen
        seen += more
    return seen


def notes_of(process):
    """What is left of standard error, without the warning about a software device."""
    return re.sub(rb" WARN no usable GPU.*\n", b"", process.stderr.read())


def answer_afresh(model, messages, count):
    tokenizer, generator = og.Tokenizer(model), og.Generator(model, og.GeneratorParams(model))
    prompt = tokenizer.encode(tokenizer.apply_chat_template(json.dumps(messages)))
    generator.append_tokens(prompt)
    for _ in range(count):
        generator.generate_next_token()
    return tokenizer.decode(generator.get_sequence(0)[len(prompt) :])


def test_each_turn_reuses_the_cache_and_answers_as_if_it_had_not():
    questions, model = ["Hello there!", "What is the capital of France?"], og.Model(FOLDER)
    messages = [{"role": "system", "content": "You are helpful."}]
    for question in questions:
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": answer_afresh(model, messages, 6)})

    flags = ["--system", "You are helpful.", "--max-tokens", "6"]
    replies, notes = chat(*flags, typed="\r\n\n".join(questions))
    assert replies == "".join(message["content"] + "\n" for message in messages[2::2])
    first, second = ([int(figure) for figure in turn] for turn in re.findall(FIGURES, notes))
    assert first[1:] == [0, 6]
    assert first[0] <= second[1] < second[0]
    assert chat(*flags, "--prompt", questions[0], "--prompt", "-", typed=questions[1])[0] == replies


def test_a_raw_prompt_is_continued_as_by_onnxruntime_genai_unless_sampled():
    expected = json.loads((FOLDER / "expected.json").read_text())
    flags = ["--raw", "-n", "8", "-p", expected["text"]]
    greedy = chat(*flags)[0]
    assert greedy == og.Tokenizer(FOLDER).decode(expected["tokens"][:8]) + "\n"
    assert chat(*flags, "--seed", "1")[0] == chat(*flags, "--seed", "1")[0] != greedy


def test_a_full_context_ends_a_reply_and_forgets_the_oldest_turns():
    _, notes = chat("--max-length", "32", "--min-length", "32", typed="Hello\nThe dog\n")
    assert notes.count("; the context is full]") == 2
    assert "forgetting the first 1 of 1 turns" in notes
    assert "the context holds 32" in fails("chat", FOLDER, "--max-length", "32", "-p", "dog " * 32)


def test_errors_say_what_to_do(tmp_path):
    assert "has no genai_config.json" in fails("chat", tmp_path)
    assert "no such folder" in fails("chat", tmp_path / "absent")
    assert "name the folder" in fails("chat", FOLDER / "model.onnx")
    assert "name one of" in fails("chat", FOLDER.parent)
    assert "top_p" in fails("chat", FOLDER, "--top-p", "7", "-p", "Hello")
    assert "System role not supported" in fails("chat", FOLDER.parent / "gemma3-cpu-int4", "--system", "Be brief.")
    shutil.copytree(FOLDER, tmp_path / "base", ignore=shutil.ignore_patterns("*.jinja"))
    assert "--raw" in fails("chat", tmp_path)
    (tmp_path / "base/genai_config.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "genai_config.json: it is a Git LFS pointer" in fails("chat", tmp_path)


@needs_posix
def test_a_reader_that_has_had_enough_ends_it_quietly():
    with launch("-p", "Hello", *ENDLESS) as process:
        process.stdout.close()
        assert notes_of(process) == b""
        assert process.wait() == 0


@needs_posix
@pytest.mark.parametrize("is_replying", [True, False])
def test_ctrl_c_ends_a_script_cleanly(is_replying):
    with launch(*ENDLESS if is_replying else ["-n", "2"]) as process:
        os.write(process.stdin.fileno(), b"Hello\n")
        read_until((process.stdout if is_replying else process.stderr).fileno(), b"." if is_replying else b"]\n")
        process.send_signal(signal.SIGINT)
        assert process.wait(300) == 130
        assert re.fullmatch(rb"\[.*; interrupted]\n" if is_replying else b"", notes_of(process))


@contextlib.contextmanager
def terminal(*arguments, home=None):
    """Yields a function that types at the prompt, and returns what is shown up to a pattern. `home` has the history."""
    ours, theirs = os.openpty()
    environment = os.environ | {"TERM": "xterm"} | dict.fromkeys(["HOME", "XDG_DATA_HOME"] if home else [], str(home))
    arguments += () if home else ("--no-history",)
    with launch(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)

        def enter(keys, until=PROMPT):
            os.write(ours, keys)
            return read_until(ours, until)

        try:
            enter(b"")
            yield process, enter
            assert process.wait(300) == 0
        finally:
            process.kill()
            os.close(ours)


@needs_posix
def test_on_a_terminal_ctrl_c_ends_only_the_reply():
    with terminal(*ENDLESS) as (process, enter):
        enter(b"dog " * 600 + b"\r", b"error: the prompt has .*" + PROMPT)
        for _ in range(2):
            enter(b"Hello\r", rb"\x1b\[\?2004l.*\n[^\r\n]")
            process.send_signal(signal.SIGINT)
            assert b"[prompt: 12 tokens" in enter(b"", b"; interrupted].*" + PROMPT)
            enter(b"/clear\r")
        enter(b"\x04", b"")


@needs_posix
def test_a_terminal_has_editing_history_pasting_and_commands(tmp_path):
    length = lambda shown: re.search(rb"prompt: (\d+) tokens", shown)[1].decode()  # noqa: E731
    expected = re.search(FIGURES, chat("-n", "2", "-p", "The dog\n/exit\nran")[1])[1]
    with terminal("-n", "2", home=tmp_path) as (_, enter):
        assert b"/clear" in enter(b"/help\r")
        assert b"There is no command /quiet" in enter(b"/quiet\r")
        # A paste, then Home and the first word.
        assert length(enter(b"\x1b[200~dog\r/exit\rran\x1b[201~\x01\x1b[A\x1b[AThe \r")) == expected
        enter(b"/clear\r")
        assert length(enter(b"\x10\x10\r")) == expected
        enter(b"/exit\r", b"")
    (saved,) = tmp_path.rglob("chat_history")
    assert saved.stat().st_mode & 0o077 == 0
    with terminal("-n", "2", home=tmp_path) as (_, enter):
        assert length(enter(b"\x10\x10\r")) == expected
        enter(b"\x04", b"")


def test_variables_reach_the_template_and_thinking_goes_to_standard_error(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "thinker")
    (folder / "chat_template.jinja").write_text(
        "{{ raise_exception([effort, depth] | tojson) if effort }}Hello{{ '<think>' if enable_thinking }}"
    )
    assert '["very high", 2]' in fails("chat", folder, "--template-var=effort=very high", "--template-var=depth=2")
    assert "expected NAME=VALUE" in fails("chat", folder, "--template-var=effort", code=2)
    flags = ["-n", "4", "-p", "Hi"]
    assert chat(*flags, "--think=false", folder=folder)[0] == chat("--raw", "-n", "4", "-p", "Hello")[0]
    answer, notes = chat(*flags, "--think", folder=folder)
    assert answer == "\n"
    assert chat("--raw", "-n", "4", "-p", "Hello<think>")[0].removesuffix("\n") in notes
