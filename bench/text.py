"""Time text generation beside llama.cpp, and print a Markdown table. See bench/README.md."""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from gpt_oss import MIXTURES, GptOss
from llama_cpp import LlamaCpp, write_gguf
from llamas import LLAMAS, Array, Builder, Shapes, write_folder
from measure import nvidia_bytes_used
from qwen35 import HYBRIDS, write_hybrid
from run import say

Result = dict[str, Any]
MODELS: dict[str, Shapes] = {**LLAMAS, **MIXTURES, **HYBRIDS}
RUNNERS = ["vonnx", "llama.cpp"]
# Longer prompts are timed once after the first run, and shorter ones three times.
LONG_PROMPT = 2048
BATCH_PROMPT = 128


class Runner(Protocol):
    def reset(self, max_length: int) -> None:
        """Starts a new sequence."""

    def prefill(self, tokens: Array) -> None:
        """Reads a prompt, and brings the first token to the host."""

    def decode(self) -> None:
        """Brings one more token to the host."""

    def logits(self) -> Array: ...


class Vonnx:
    def __init__(self, folder: Path, limit: int | None, is_portable: bool = False) -> None:
        self.genai = importlib.import_module("onnxruntime_ep_vulkan.genai")
        config = self.genai.Config(str(folder))
        if limit:
            config.set_provider_option("vulkan", "gpu_mem_limit", str(limit << 20))
        if is_portable:
            config.set_provider_option("vulkan", "tier", "portable")
        self.model = self.genai.Model(config)
        self.generator: Any = None

    def reset(self, max_length: int, batch: int = 1) -> None:
        parameters = self.genai.GeneratorParams(self.model)
        parameters.set_search_options(do_sample=False, min_length=max_length, max_length=max_length, batch_size=batch)
        self.generator = self.genai.Generator(self.model, parameters)

    def prefill(self, tokens: Array) -> None:
        self.generator.append_tokens(tokens)
        self.decode()

    def decode(self) -> None:
        self.generator.generate_next_token()
        self.generator.get_next_tokens()

    def logits(self) -> Array:
        return np.asarray(self.generator.get_logits())


def rates(runner: Runner, prompt: Array, new: int) -> tuple[float, float]:
    runner.reset(len(prompt) + new + 2)
    start = time.perf_counter()
    runner.prefill(prompt)
    middle = time.perf_counter()
    for _ in range(new):
        runner.decode()
    end = time.perf_counter()
    if not np.isfinite(runner.logits()).all():
        raise RuntimeError("the logits are not finite")
    return len(prompt) / (middle - start), new / (end - middle)


def step_milliseconds(runner: Vonnx, prompts: Array, new: int) -> float:
    """The median time of a step that all the sequences take together."""
    runner.reset(prompts.shape[1] + new + 2, len(prompts))
    runner.prefill(prompts)
    times = []
    for _ in range(new):
        start = time.perf_counter()
        runner.decode()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def measure(arguments: argparse.Namespace) -> None:
    """One runner on one model. Each prompt gives a line of JSON."""
    (name,), before = arguments.models, nvidia_bytes_used()
    path, shapes = arguments.folder / name, MODELS[name]
    runner: Runner
    if arguments.measure == "vonnx":
        runner = Vonnx(path, arguments.limit, arguments.portable)
    else:
        if arguments.portable:
            os.environ |= {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
        runner = LlamaCpp(arguments.llama_cpp, path.with_suffix(".gguf"), shapes)
    for length in arguments.prompts:
        prompt = np.random.default_rng(0).integers(3, shapes.vocabulary, length, dtype=np.int32)
        runs = [rates(runner, prompt, arguments.new) for _ in range(2 if length > LONG_PROMPT else 4)]
        prefill, decode = (statistics.median(column) for column in zip(*runs[1:], strict=True))
        after = nvidia_bytes_used()
        memory = None if before is None or after is None else (after - before) >> 20
        result = {"model": name, "prompt": length, "runner": arguments.measure}
        print("RESULT", json.dumps(result | {"prefill": prefill, "decode": decode, "mebibytes": memory}), flush=True)
    if isinstance(runner, Vonnx):
        for batch in arguments.batches:
            prompts = np.random.default_rng(0).integers(3, shapes.vocabulary, (batch, BATCH_PROMPT), dtype=np.int32)
            # The GPU's clocks fall while the first run compiles shaders.
            step = min(step_milliseconds(runner, prompts, arguments.new) for _ in range(2))
            print("RESULT", json.dumps({"model": name, "batch": batch, "milliseconds": step}), flush=True)


def measure_apart(arguments: argparse.Namespace, name: str, runner: str) -> list[Result]:
    """A crash or a hang in one runner must not end the benchmark, and its memory must not count for the next."""
    options = ["--folder", arguments.folder, "--new", arguments.new, "--prompts", *arguments.prompts]
    options += ["--llama-cpp", arguments.llama_cpp] if arguments.llama_cpp else []
    options += ["--batches", *arguments.batches] if arguments.batches else []
    options += ["--limit", arguments.limit] if arguments.limit else []
    options += ["--portable"] if arguments.portable else []
    command = [sys.executable, __file__, name, "--measure", runner, *map(str, options)]
    try:
        done = subprocess.run(command, capture_output=True, timeout=arguments.timeout, check=False)
        output = done.stdout
        outcome = (
            f"{done.stderr.decode(errors='replace')[-2000:]} (exit code {done.returncode})"
            if done.returncode
            else "done"
        )
    except subprocess.TimeoutExpired as timeout:
        output, outcome = timeout.stdout or b"", f"no end in {arguments.timeout:.0f} s"
    lines = [line.removeprefix("RESULT ") for line in output.decode().splitlines() if line.startswith("RESULT ")]
    say("\n".join([f"{name} {runner}: {outcome}", *lines]))
    return [json.loads(line) for line in lines]


def write_onnx(path: Path, name: str) -> None:
    if name in HYBRIDS:
        write_hybrid(path, HYBRIDS[name])
    else:
        write_folder(path, MODELS[name], GptOss if name in MIXTURES else Builder)


def write_models(arguments: argparse.Namespace) -> None:
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        jobs = []
        for name in arguments.models:
            path = arguments.folder / name
            if "vonnx" in arguments.runners and not (path / "genai_config.json").exists():
                jobs.append(pool.submit(write_onnx, path, name))
            if "llama.cpp" in arguments.runners and not path.with_suffix(".gguf").exists():
                jobs.append(pool.submit(write_gguf, path.with_suffix(".gguf"), MODELS[name]))
        for job in jobs:
            job.result()


def table(results: list[Result]) -> str:
    lines = [
        "| Model | Prompt | Runner | Prefill, tokens/s | Decode, tokens/s | GPU memory, MiB |",
        "|---|--:|---|--:|--:|--:|",
    ]
    for model, prompt in dict.fromkeys((result["model"], result["prompt"]) for result in results):
        pair = {r["runner"]: r for r in results if (r["model"], r["prompt"]) == (model, prompt)}
        columns = ["prefill", "decode", "mebibytes"]
        rows = {runner: [f"{r[key]:,.0f}" if r[key] else "" for key in columns] for runner, r in pair.items()}
        if len(pair) == len(RUNNERS):
            ours, theirs = (pair[runner] for runner in RUNNERS)
            rows["ratio"] = [f"{ours[key] / theirs[key]:.2f}" if ours[key] and theirs[key] else "" for key in columns]
        lines += [f"| {model} | {prompt:,} | {runner} | {' | '.join(cells)} |" for runner, cells in rows.items()]
    return "\n".join(lines)


def batch_table(steps: list[Result]) -> str:
    lines = ["| Model | Sequences | Milliseconds for a step | Tokens/s |", "|---|--:|--:|--:|"]
    for model, batch, step in ((each["model"], each["batch"], each["milliseconds"]) for each in steps):
        lines.append(f"| {model} | {batch} | {step:.2f} | {1e3 * batch / step:,.0f} |")
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=["llama1b", "llama8b", "gptoss20b"], help=f"of {', '.join(MODELS)}"
    )
    parser.add_argument("-r", "--runner", dest="runners", action="append", choices=RUNNERS, help="may be repeated")
    parser.add_argument("--prompts", type=int, nargs="+", default=[512, 819, 8192], help="their lengths")
    parser.add_argument(
        "--batches", type=int, nargs="+", default=[], help="also time steps of so many sequences in vonnx"
    )
    parser.add_argument("--new", type=int, default=128, help="tokens to decode after each (default: 128)")
    parser.add_argument(
        "--llama-cpp", type=Path, default=os.environ.get("LLAMA_CPP"), help="the folder of its libraries"
    )
    parser.add_argument(
        "--folder", type=Path, default=Path(__file__).parents[1] / "target/bench", help="where models are kept"
    )
    parser.add_argument("--limit", type=int, metavar="MIB", help="vonnx's gpu_mem_limit")
    parser.add_argument("--portable", action="store_true", help="turn off the matrix units in both runners")
    parser.add_argument("--write-only", action="store_true", help="write the models and stop")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one runner on one model")
    parser.add_argument("--measure", choices=RUNNERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model {unknown.pop()!r}: expected {', '.join(MODELS)}")
    arguments.runners = arguments.runners or RUNNERS[: 2 if arguments.llama_cpp else 1]
    if "llama.cpp" in arguments.runners and not arguments.llama_cpp:
        parser.error("llama.cpp needs --llama-cpp or LLAMA_CPP")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.measure:
        measure(arguments)
        # A process that has used llama.cpp crashes in its exit handlers.
        os._exit(0)
    write_models(arguments)
    if arguments.write_only:
        return 0
    results: list[Result] = []
    for name in arguments.models:
        for runner in arguments.runners:
            results += measure_apart(arguments, name, runner)
    steps, results = ([result for result in results if key in result] for key in ["batch", "prompt"])
    print(table(results))
    if steps:
        print(f"\n{batch_table(steps)}")
    return int(len(results) < len(arguments.models) * len(arguments.runners) * len(arguments.prompts))


if __name__ == "__main__":
    sys.exit(main())
