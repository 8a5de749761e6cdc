"""The subject: vonnx, as a provider inside ONNX Runtime."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnx import ModelProto, parser

from .. import get_ep_name, register
from .model import CheckError

_TIERS = ["portable", "coopmat", "coopmat2"]
_TRIVIAL = '<ir_version: 8, opset_import: ["": 13]> trivial (float[1] x) => (float[1] y) { y = Neg(x) }'


class RunError(Exception):
    """A session on vonnx could not be made or run."""


@dataclass
class Result:
    outputs: list[Any]
    # The operator and name of each node that vonnx declined.
    on_cpu: list[tuple[str, str]]


class Gpu:
    def __init__(self, options: Mapping[str, str], weights_folder: Path) -> None:
        self.options, self._weights_folder = dict(options), weights_folder
        try:
            register()
            self._device = _find_device(options.get("device_id"))
            # It finds a wrong option before the model can be blamed, and keeps the device open between sessions.
            self._anchor = self._open(parser.parse_model(_TRIVIAL), self.options, optimise=False)
        except Exception as error:
            raise CheckError(str(error).strip()) from error

    def describe(self) -> str:
        highest = self._device["tier"]
        return f"{self._device['name']}, {min(highest, self.options.get('tier', highest), key=_TIERS.index)} tier"

    def run(self, model: Path | ModelProto, feed: Mapping[str, Any], *, optimise: bool, fuse: bool = True) -> Result:
        """`optimise` is for ONNX Runtime's own rewriting, which comes before vonnx sees the graph."""
        try:
            session = self._open(model, self.options if fuse else self.options | {"fusion": "0"}, optimise=optimise)
            outputs = session.run(None, feed)
        except Exception as error:  # ONNX Runtime's exceptions have no other base in common.
            raise RunError(str(error).strip()) from error
        parts = (part for part in session.get_provider_graph_assignment_info() if part.ep_name != get_ep_name())
        return Result(outputs, [(node.op_type, node.name) for part in parts for node in part.get_nodes()])

    def _open(self, model: Path | ModelProto, provider: dict[str, str], *, optimise: bool) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if isinstance(model, ModelProto):
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(self._weights_folder))
        source = model.SerializeToString() if isinstance(model, ModelProto) else str(model)
        return ort.InferenceSession(source, options, [(get_ep_name(), provider)], enable_fallback=False)


def _find_device(wanted: str | None) -> dict[str, str]:
    devices: list[dict[str, str]] = [one.ep_metadata for one in ort.get_ep_devices() if one.ep_name == get_ep_name()]
    for device in devices:
        if device["device_id"] == wanted or (wanted is None and device["default"] == "1"):
            return device
    raise CheckError(f"there is no usable device {wanted}; `vonnx devices` lists them")
