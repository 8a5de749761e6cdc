"""Write a published model with seeded weights, with its inputs and reference: `published.py FOLDER ROW`."""

import importlib
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnxruntime as ort
from outline import filled, write_outline
from rows import Row

Feed = dict[str, npt.NDArray[Any]]

# Where the zoo keeps each: a download or an export, and then the file within an export.
IN_ZOO = {
    "vit": ["vit", "model.onnx"],
    "detr": ["detr", "model.onnx"],
    "whisper-encoder": ["whisper-tiny", "encoder_model.onnx"],
    "whisper-decoder": ["whisper-tiny", "decoder_model_merged.onnx"],
    "piper": ["piper/model.onnx"],
    "kokoro": ["kokoro/model.onnx"],
    "minilm-int8": ["minilm/model_quantized.onnx"],
}


def original(row: Row) -> Path:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    sources, (name, *within) = importlib.import_module("zoo.sources"), IN_ZOO[row.name]
    return Path(sources.Cache(sources.default_folder()).get(name), *within)


def inputs(row: Row) -> Feed:
    generator = np.random.default_rng(0)

    def floats(*shape: int) -> npt.NDArray[np.float32]:
        return generator.standard_normal(shape, np.float32)

    def tokens(vocabulary: int, *shape: int) -> npt.NDArray[np.int64]:
        return generator.integers(1, vocabulary, shape)

    match row.name:
        case "vit":
            return {"pixel_values": floats(1, 3, 224, 224)}
        case "detr":
            return {"pixel_values": floats(1, 3, 800, 1066)}
        case "whisper-encoder":
            return {"input_features": floats(1, 80, 3000)}
        case "whisper-decoder":
            step: Feed = {"input_ids": tokens(50000, 1, 1), "encoder_hidden_states": floats(1, 1500, 384)}
            cache = {
                f"past_key_values.{layer}.{side}.{part}": floats(1, 6, length, 64)
                for layer in range(4)
                for side, length in [("decoder", 32), ("encoder", 1500)]
                for part in ("key", "value")
            }
            return {**step, **cache, "use_cache_branch": np.array([True])}
        case "piper":
            # The zeros mute its random numbers. Seeded weights speak at the wrong pace, which the 2 corrects.
            scales = np.array([0, 2, 0], np.float32)
            return {"input": tokens(130, 1, 128), "input_lengths": np.array([128]), "scales": scales}
        case "kokoro":
            # With seeded weights, this speed gives a natural pace.
            return {"input_ids": tokens(170, 1, 64), "style": floats(1, 256) / 10, "speed": np.full(1, 9, np.float32)}
        case _:
            ids = tokens(30000, 32, 128)
            return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def steady_kokoro(model: onnx.ModelProto) -> None:
    """Changes some weights, and none of the work, so that the waveform is not mostly amplified rounding."""
    convolutions = (node for node in model.graph.node if node.op_type == "Conv")
    branch_ends = {
        name for node in convolutions if re.search("generator.*convs2", node.name) for name in node.input[1:]
    }
    for tensor in model.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor).copy()
        if tensor.name in branch_ends:
            # The norms in the vocoder's residual branches magnify each error, and the branches are in series.
            values /= 4
        elif "F0_proj" in tensor.name:
            # With no pitch, the norms over time divide by almost nothing. This one's running sum is exact.
            values[:] = 24_000 / 256 if tensor.name.endswith("bias") else 0
        elif "N_proj" in tensor.name:
            # The same predictor gives the energy, after five LSTMs and six norms that magnify rounding a hundredfold.
            values[:] = 1 if tensor.name.endswith("bias") else 0
        elif tensor.name.endswith("l_sin_gen/Constant_8_output_0"):
            # It scales the source's phase, from frames to samples. At 300 that reaches 25,000 radians, where one
            # rounding of the interpolation after it moves the sine by 2e-3.
            values[...] = 1
        elif re.search(r"noise_convs\.\d\.weight$", tensor.name):
            # These read the phases of the source's spectrum, which are rounding noise wherever a bin is empty.
            values[:, values.shape[1] // 2 :] = 0
        elif tensor.name.endswith("conv_post.bias"):
            # Seeded weights give a nearly flat spectrum, which is an impulse where the inverse STFT's window is zero.
            values[:] = np.resize([1, -1], values.shape)
        elif tensor.name.endswith("window_sum"):
            # The first samples are divided by it, and would outweigh all the others.
            values[:] = 1
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))


def steady_int8(model: onnx.ModelProto) -> None:
    """Seeds the gains and biases too. Their outliers would set each tensor's scale, and leave the rest few bits."""
    generator = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if tensor.name.endswith(("LayerNorm.weight", ".bias")):
            values = onnx.numpy_helper.to_array(tensor)
            seeded = generator.normal(values.mean(), values.std(), values.shape).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(seeded, tensor.name))


def write(folder: Path, row: Row) -> None:
    outline = row.outline(folder)
    if not outline.exists():
        write_outline(original(row), outline)
    row.model(folder).parent.mkdir(parents=True, exist_ok=True)
    model = filled(outline)
    if row.name == "kokoro":
        steady_kokoro(model)
    elif row.name == "minilm-int8":
        steady_int8(model)
    onnx.save(model, row.model(folder))
    feed: dict[str, Any] = inputs(row)
    np.savez(row.inputs(folder), **feed)

    settings = ort.SessionOptions()
    settings.log_severity_level = 3
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Otherwise x86 cores without VNNI saturate sums of 8-bit products.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    session = ort.InferenceSession(row.model(folder), settings, ["CPUExecutionProvider"])
    np.savez(row.reference(folder), *session.run(None, feed))


if __name__ == "__main__":
    write(Path(sys.argv[1]), Row.parse(sys.argv[2]))
