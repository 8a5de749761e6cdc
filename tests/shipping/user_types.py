"""A user's type checker sees the installed package's annotations."""

import subprocess
import sys

SCRIPT = """\
import onnxruntime_ep_vulkan as vk
import onnxruntime_ep_vulkan.genai as og

vk.register()
in_use: int = vk.memory_stats()["in_use"]
model = og.Model("folder")
tokenizer, generator = og.Tokenizer(model), og.Generator(model, og.GeneratorParams(model))
generator.append_tokens(tokenizer.encode("Hello"))
while not generator.is_done():
    generator.generate_next_token()
text: str = tokenizer.decode(generator.get_sequence(0))
wrong: int = vk.get_library_path()
"""


def test_mypy_finds_only_the_mistake(tmp_path):
    (tmp_path / "user.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "user.py"]
    [finding] = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout.splitlines()
    assert finding.startswith("user.py:12: error: Incompatible types in assignment")
