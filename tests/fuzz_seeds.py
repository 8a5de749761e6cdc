"""Writes the models that scripts/fuzz mutates: `fuzz_seeds.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from node_tests import load_cases

LARGEST_BYTES = 20_000
# Seeds are drawn evenly, and a decoder has far more to break than one node.
DECODER_COPIES = 25


def with_constant_integers(case):
    """Shapes, axes and pads become lists of integers in the model, where mutation reaches them."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for declared, given in zip(list(model.graph.input), case.data_sets[0][0], strict=False):
        if isinstance(given, np.ndarray) and given.dtype == np.int64:
            tensor = numpy_helper.from_array(given, declared.name)
            tensor.ClearField("raw_data")
            tensor.int64_data.extend(given.flat)
            model.graph.initializer.append(tensor)
            model.graph.input.remove(declared)
    return model


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    models = {case.name: with_constant_integers(case) for case in load_cases()}
    # These bring ONNX Runtime's own operators. Their weights become inputs, to keep them small.
    for path in sorted(Path(__file__).with_name("exports").glob("genai/*/model.onnx")):
        model = onnx.load(path)
        for tensor in [tensor for tensor in model.graph.initializer if tensor.ByteSize() > 200]:
            model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            model.graph.initializer.remove(tensor)
        del model.graph.value_info[:]
        models |= {f"{path.parent.name}-{copy}": model for copy in range(DECODER_COPIES)}
    for name, model in models.items():
        if model.ByteSize() <= LARGEST_BYTES:
            onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
