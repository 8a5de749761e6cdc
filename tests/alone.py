"""Runs a model through the library's C API, with no ONNX Runtime."""

import ctypes
import tempfile
from ctypes import byref, c_char_p, c_int32, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime_ep_vulkan import _library
from onnxruntime_ep_vulkan._c_api import Handle, TensorInfo, _raise, library


def _function(name):
    function = _library.load()[f"vonnx_{name}"]
    function.restype, function.errcheck = c_void_p, _raise
    return function


class Session:
    """Failures raise `RuntimeError`."""

    def __init__(self, model, options=None):
        self.graph, chosen = model.graph, Handle("options", library.options_new)
        for key, value in (options or {}).items():
            library.options_set(chosen, key.encode(), value.encode())
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, path := Path(folder, "model.onnx"))
            self.handle = Handle("session", _function("session_new"), bytes(path), chosen)

    def run(self, feed):
        tensors = [_tensor(np.asarray(array)) for array in feed.values()]
        names = (c_char_p * len(feed))(*(name.encode() for name in feed))
        inputs = (c_void_p * len(feed))(*(tensor._as_parameter_ for tensor in tensors))
        outputs = (c_void_p * len(self.graph.output))()
        _function("session_run")(self.handle, names, inputs, c_size_t(len(feed)), outputs, c_size_t(len(outputs)))
        return [_array(output) for output in outputs]


def _tensor(array):
    proto, shape = numpy_helper.from_array(array), (c_size_t * array.ndim)(*array.shape)
    arguments = c_int32(proto.data_type), shape, c_size_t(array.ndim), proto.raw_data, c_size_t(len(proto.raw_data))
    return Handle("tensor", _function("tensor_new"), *arguments)


def _array(tensor):
    """Frees the tensor."""
    library.tensor_get_info(tensor, byref(info := TensorInfo()))
    library.tensor_read(tensor, data := ctypes.create_string_buffer(info.bytes), info.bytes)
    proto = onnx.TensorProto(data_type=info.dtype, dims=info.shape[: info.rank], raw_data=data.raw)
    library.tensor_free(tensor)
    return numpy_helper.to_array(proto)
