"""Reads which providers a folder of onnxruntime-genai names, and makes its other models follow its decoder."""

import json
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

CONFIG = "genai_config.json"
# A model reads its tokenizer and its processors late, so these last as long as the process.
_mirrors: dict[tuple[Path, str], tempfile.TemporaryDirectory[str]] = {}


def short(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


class Folder:
    def __init__(self, path: str) -> None:
        """onnxruntime-genai has read the folder already, and refused it if it is damaged."""
        self.path, file = Path(path), Path(path, CONFIG)
        self.config = json.loads(file.read_bytes()) if file.is_file() else {}
        self.providers = _providers_of(self.config.get("model", {}).get("decoder", {}))

    def unified(self, replaced: Collection[str]) -> str | None:
        """A twin in which an encoder or a vision model runs wherever the decoder does, if it needs one.

        A `Config` can change only the decoder's providers, but a part with no options takes the decoder's.
        """
        parts = {name: part for name, part in self.config.get("model", {}).items() if isinstance(part, dict)}
        own = {name: _providers_of(part) for name, part in parts.items() if "session_options" in part}
        own.pop("decoder", None)
        moving = [name for name, named in own.items() if named == self.providers or (named or {"cpu"}) & {*replaced}]
        if not moving:
            return None
        changed = {
            name: {key: value for key, value in parts[name].items() if key != "session_options"} for name in moving
        }
        key = self.path.absolute(), json.dumps(self.config | {"model": self.config["model"] | changed})
        if key not in _mirrors:
            _mirrors[key] = _mirror(*key)
        return _mirrors[key].name


def _providers_of(part: dict[str, Any]) -> set[str]:
    return {short(name) for entry in part.get("session_options", {}).get("provider_options", []) for name in entry}


def _mirror(folder: Path, config: str) -> tempfile.TemporaryDirectory[str]:
    mirror = tempfile.TemporaryDirectory(prefix="vonnx-", ignore_cleanup_errors=True)
    shutil.copytree(
        folder, mirror.name, copy_function=_link, dirs_exist_ok=True, ignore=shutil.ignore_patterns(CONFIG, ".*")
    )
    Path(mirror.name, CONFIG).write_text(config)
    return mirror


def _link(source: str, target: str) -> None:
    real = Path(source).resolve()
    try:
        Path(target).symlink_to(real)
    except OSError:
        # Windows keeps symbolic links for developers, and no hard link leaves its volume.
        try:
            Path(target).hardlink_to(real)
        except OSError:
            shutil.copyfile(real, target)
