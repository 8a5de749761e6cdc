"""`onnxruntime_ep_vulkan.genai` as a stand-in for `onnxruntime_genai`."""

import copy
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime_ep_vulkan as vk
import onnxruntime_ep_vulkan.genai as og
import pytest

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "tests/exports/genai/llama-cpu-fp32"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
PROMPT, TOKENS = EXPECTED["prompt"], EXPECTED["tokens"]


@pytest.fixture(scope="module")
def model():
    return og.Model(FOLDER)


def start(model, **options):
    params = og.GeneratorParams(model)
    params.set_search_options(**options)
    generator = og.Generator(model, params)
    generator.append_tokens(PROMPT)
    return generator


def generate(generator, count=8):
    for _ in range(count):
        generator.generate_next_token()
    return generator.get_sequence(0)[len(PROMPT) :].tolist()


def run_python(source, folder=ROOT):
    prelude = f"import sys; sys.path.insert(0, {str(Path(og.__file__).resolve().parents[2])!r})\n"
    command = [sys.executable, "-X", "utf8", "-c", prelude + source, FOLDER]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_script_for_onnxruntime_genai_prints_the_same_with_only_its_import_changed():
    script = (FOLDER.parent / "script.py").read_text(encoding="utf-8")
    printed = run_python(script.replace("import onnxruntime_genai as", "import onnxruntime_ep_vulkan.genai as"))
    assert printed.splitlines() == (FOLDER.parent / "script.txt").read_text().splitlines()


def test_the_manuals_script_runs(tmp_path):
    shutil.copytree(FOLDER, tmp_path / "smollm2")
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/text.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    assert run_python(script.replace("max_length=512", "max_length=48"), tmp_path)


def test_a_model_larger_than_its_limit_gives_the_same_tokens():
    config = og.Config(FOLDER)
    config.set_provider_option("vulkan", "gpu_mem_limit", str(300 << 10))
    generator = start(og.Model(config), do_sample=False)
    for _ in range(8):
        generator.generate_next_token()
    assert list(generator.get_sequence(0))[-8:] == TOKENS[:8]
    assert vk.memory_stats()["spilled"] > 0


def test_other_providers_give_way_to_vulkan_and_its_options():
    config = og.Config(FOLDER)
    config.append_provider("dml")
    config.set_provider_option("cuda", "enable_cuda_graph", "1")
    with pytest.raises(RuntimeError, match='no option "enable_cuda_graph"'):
        config.set_provider_option("vulkan", "enable_cuda_graph", "1")
    config.set_provider_option("vulkan", "gpu_mem_limit", "1000")
    with pytest.raises(RuntimeError, match="gpu_mem_limit"):
        start(og.Model(config)).generate_next_token()
    config.clear_providers()
    with pytest.raises(RuntimeError, match="overlay"):
        config.overlay("{")
    assert og.Model(config).device_type == "Vulkan"


def test_a_seed_repeats_a_sample(model):
    first, again, other = (generate(start(model, do_sample=True, random_seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_annotations_may_name_the_classes_for_pictures_and_sound():
    def load() -> tuple[og.Images | None, og.Audios]: ...

    assert "Images" in repr(load.__annotations__["return"])


def test_what_is_unsupported_is_refused_by_name(model):
    params, generator = og.GeneratorParams(model), start(model)
    attempts = {
        "num_beams": lambda: start(model, num_beams=3),
        "typical_p": lambda: start(model, typical_p=0.5),
        "top_k": lambda: start(model, top_k="5"),
        "genai.Adapters": lambda: og.Adapters,
        "Images.open": lambda: og.Images.open("cat.png"),
        "genai.Audios": og.Audios,
        "GeneratorParams.set_guidance": lambda: params.set_guidance("regex", "a"),
        "GeneratorParams.input_ids; pass the prompt": lambda: setattr(params, "input_ids", PROMPT),
        "Generator.get_output; get_logits": lambda: generator.get_output("logits"),
    }
    for name, attempt in attempts.items():
        with pytest.raises(RuntimeError, match=name):
            attempt()
    assert not hasattr(model, "create_multimodal_processor")


def test_bad_arguments_leave_the_generator_usable(model):
    generator = start(model)
    attempts = {
        "512": lambda: generator.append_tokens([5] * 600),
        "384": lambda: generator.append_tokens([384]),
        "batch_size is 1": lambda: generator.append_tokens([[1, 2], [3, 4]]),
        "logits": lambda: generator.set_logits(np.zeros(7)),
        "sequence": lambda: generator.get_sequence(1),
        "cannot be -1": lambda: generator.rewind_to(-1),
        "rewind": lambda: generator.rewind_to(99),
    }
    for message, attempt in attempts.items():
        with pytest.raises(RuntimeError, match=message):
            attempt()
    for attempt in [lambda: og.Generator(model, model), lambda: og.GeneratorParams(generator)]:
        with pytest.raises(TypeError, match="expected a"):
            attempt()
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(generator)
    assert generate(generator) == TOKENS[:8]


def test_threads_may_share_a_model_or_a_generator(model):
    shared = start(model)
    with ThreadPoolExecutor(4) as pool:
        own = [pool.submit(lambda: generate(start(model))) for _ in range(2)]
        seen = list(pool.map(generate, [shared] * 2))
    assert [future.result() for future in own] == [TOKENS[:8]] * 2
    assert all(tokens == TOKENS[: len(tokens)] for tokens in seen)
    assert generate(shared, 0) == TOKENS[:16]


def test_objects_may_be_dropped_in_any_order_and_then_hold_nothing():
    run_python(f"""
import os, time, onnxruntime_ep_vulkan as vk, onnxruntime_ep_vulkan.genai as og
threads = lambda: len(os.listdir("/proc/self/task")) if sys.platform == "linux" else 0
before = threads()
for order in [("model", "generator"), ("generator", "model")]:
    model = og.Model(sys.argv[1])
    params, tokenizer = og.GeneratorParams(model), og.Tokenizer(model)
    generator, stream = og.Generator(model, params), tokenizer.create_stream()
    generator.append_tokens(tokenizer.encode_batch([{EXPECTED["text"]!r}]))
    sequence = generator.get_sequence(0)
    del globals()[order[0]]
    if order[0] == "model":
        generator.generate_next_token()
        assert generator.get_next_tokens()[0] == {TOKENS[0]}
    assert vk.memory_stats()["in_use"] > 0
    del globals()[order[1]], tokenizer
    assert vk.memory_stats()["reserved"] == 0
    assert stream.decode(sequence[0]) == "The"
    # The kernel lists a thread for a moment after it has been joined.
    assert any(threads() == before or time.sleep(0.01) for _ in range(3000))
""")


def test_the_calls_of_onnxruntime_genais_chat_example_work():
    config = og.Config(str(FOLDER))
    config.clear_providers()
    config.append_provider("dml")
    config.overlay('{"search": {}}')
    model = og.Model(config)
    tokenizer, params = og.Tokenizer(model), og.GeneratorParams(model)
    params.set_search_options(batch_size=1, do_sample=False, num_beams=1, num_return_sequences=1)
    generator, template = og.Generator(model, params), (FOLDER / "chat_template.jinja").read_text()
    for role in ["system", "user"]:
        messages = json.dumps([{"role": role, "content": "Hello"}])
        prompt = tokenizer.apply_chat_template(
            messages=messages, tools="", add_generation_prompt=role == "user", template_str=template
        )
        assert "Hello" in prompt
        generator.append_tokens(tokenizer.encode(prompt))
    length = generator.token_count()
    generator.generate_next_token()
    assert generator.token_count() == length + 1
