"""The NuGet package in the folder VONNX_DIST, installed in a new project on the platform VONNX_PLATFORM."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from huggingface_hub import hf_hub_download

NAME = "Vonnx.OnnxRuntime.EP.Vulkan"
DIST = Path(os.environ["VONNX_DIST"])
PLATFORM = os.environ["VONNX_PLATFORM"]
LIBRARY = f"runtimes/{PLATFORM}/native/libvonnx_ort.so"
TOKENS = [101, 7592, 2088, 102]
CONFIG = """<configuration>
  <config><add key="globalPackagesFolder" value="../packages" /></config>
  <packageSources><clear /><add key="local" value="{}" /></packageSources>
</configuration>"""


def dotnet(project, *arguments):
    subprocess.run(["dotnet", *arguments], cwd=project, check=True, timeout=600)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("größe 1") / "app"
    folder.mkdir()
    (folder / "nuget.config").write_text(CONFIG.format(DIST))
    dotnet(folder, "new", "console", "--no-restore", "--no-update-check")
    dotnet(folder, "add", "package", NAME)
    shutil.copy(Path(__file__).parent / "dotnet/Program.cs", folder)
    return folder


def deploy(project, output, command, *arguments):
    dotnet(project, command, "--output", output, "-p:AllowUnsafeBlocks=true", *arguments)
    return output


@pytest.fixture(scope="module")
def portable(project):
    return deploy(project, project.parent / "portable", "build")


@pytest.fixture(scope="module")
def model():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def run(folder, model, option="performance_preference", value="high_performance"):
    runtime = next(Path(ort.__file__).parent.glob("capi/libonnxruntime.so.*"))
    command = [folder / "app", runtime, model, option, value, *map(str, TOKENS)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def check_against_the_cpu(folder, model):
    result = run(folder, model)
    assert result.returncode == 0, result.stderr
    ids = np.array([TOKENS])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    expected = ort.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feed)[0][0, 0]
    assert np.linalg.norm(np.array(result.stdout.split(), np.float32) - expected) <= 1e-5 * np.linalg.norm(expected)


def test_the_layout():
    [package] = DIST.glob("*.nupkg")
    with zipfile.ZipFile(package) as archive:
        helper = {f"lib/netstandard2.0/{NAME}.{suffix}" for suffix in ("dll", "xml")}
        assert helper | {LIBRARY, "README.md", "LICENSE-MIT", "LICENSE-APACHE"} <= set(archive.namelist())
        assert b"<dependency " not in archive.read(f"{NAME}.nuspec")


def test_a_portable_build(portable, model):
    assert (portable / LIBRARY).exists()
    check_against_the_cpu(portable, model)


def test_a_build_published_for_one_platform(project, model, tmp_path):
    deploy(project, tmp_path, "publish", "--runtime", PLATFORM, "--no-self-contained")
    assert (tmp_path / "libvonnx_ort.so").exists()
    check_against_the_cpu(tmp_path, model)


def test_a_single_file(project, model, tmp_path, monkeypatch):
    monkeypatch.setenv("DOTNET_BUNDLE_EXTRACT_BASE_DIR", str(project.parent / "unpacked"))
    single = ["-p:PublishSingleFile=true", "-p:IncludeNativeLibrariesForSelfExtract=true"]
    # The analyser comes in a package that the local feed lacks.
    single.append("-p:EnableSingleFileAnalyzer=false")
    deploy(project, tmp_path, "publish", "--runtime", PLATFORM, "--no-self-contained", *single)
    assert not list(tmp_path.rglob("*.so"))
    check_against_the_cpu(tmp_path, model)


def test_a_library_that_is_left_in_nugets_cache(project, model, tmp_path):
    deploy(project, tmp_path, "build", "-p:CopyLocalLockFileAssemblies=false", "-p:GenerateRuntimeConfigDevFile=true")
    assert not list(tmp_path.rglob("*.so"))
    check_against_the_cpu(tmp_path, model)


def test_a_missing_library_is_named(portable, model, tmp_path):
    shutil.copytree(portable, tmp_path / "app", ignore=shutil.ignore_patterns("*.so"))
    result = run(tmp_path / "app", model)
    assert f"FileNotFoundException: vonnx's library for {PLATFORM} is missing" in result.stderr
    assert str(tmp_path / "app" / LIBRARY) in result.stderr


def test_a_wrong_option_is_named(portable, model):
    result = run(portable, model, value="fastest")
    assert result.returncode == 1
    assert "performance_preference" in result.stderr
    assert "minimum_power" in result.stderr
