"""Programs for stock onnxruntime-genai that use more than a decoder: `python genai_features.py NAME FOLDER PROVIDER`.

Each writes its folder for that provider, and saves the logits of every step and the tokens as NAME.npz.
"""

import json
import shutil
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_genai as og
from onnx import helper, numpy_helper
from PIL import Image

HERE = Path(__file__).parent
LLAMA = HERE.parent / "exports" / "genai" / "llama-cpu-fp32"
WIDTH, VOCABULARY = 64, 384
RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.normal(0, 0.3, shape).astype(np.float32)


def open_folder(folder, provider, change=None):
    """As the builder does, it names the provider for each part that has options of its own."""
    config = json.loads((folder / "genai_config.json").read_text())
    if change:
        change(config["model"])
    for part in config["model"].values():
        if isinstance(part, dict) and "session_options" in part:
            part["session_options"]["provider_options"] = [{provider: {}}] * (provider != "cpu")
    (folder / "genai_config.json").write_text(json.dumps(config))
    return og.Model(str(folder))


def generate(model, begin, **options):
    params = og.GeneratorParams(model)
    params.set_search_options(**options)
    generator, logits = og.Generator(model, params), []
    begin(generator)
    for _ in range(6):
        if not generator.is_done():
            logits.append(generator.get_logits().copy())
            generator.generate_next_token()
    return [np.array(logits), *(np.array(generator.get_sequence(row)) for row in range(options.get("batch_size", 1)))]


def adapters(folder, provider):
    """As Olive leaves them: inputs of rank 0 by default, which an adapter replaces."""
    shutil.copytree(LLAMA, folder)
    model = onnx.load(folder / "model.onnx")
    graph, shapes = model.graph, {"lora_A": (WIDTH, None), "lora_B": (None, WIDTH)}
    place, node = next((at, node) for at, node in enumerate(graph.node) if node.name.endswith("o_proj/MatMul"))
    result, node.output[0] = node.output[0], "base"
    added = [("MatMul", [node.input[0], "lora_A"], ["low"]), ("MatMul", ["low", "lora_B"], ["extra"])]
    for offset, described in enumerate([*added, ("Add", ["base", "extra"], [result])]):
        graph.node.insert(place + 1 + offset, helper.make_node(*described))
    for name, shape in shapes.items():
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [n or "rank" for n in shape]))
        graph.initializer.append(numpy_helper.from_array(noise(*(n or 0 for n in shape)), name))
    onnx.save(model, folder / "model.onnx")

    model = open_folder(folder, provider)
    loaded = og.Adapters(model)
    for rank in (4, 16):
        weights, file = (
            {name: noise(*(n or rank for n in shape)) for name, shape in shapes.items()},
            ort.AdapterFormat(),
        )
        file.set_parameters({name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in weights.items()})
        file.export_adapter(str(folder / f"{rank}.onnx_adapter"))
        loaded.load(str(folder / f"{rank}.onnx_adapter"), str(rank))

    def using(name):
        def begin(generator):
            if name:
                generator.set_active_adapter(loaded, name)
            generator.append_tokens([272, 300, 335])

        return generate(model, begin, max_length=12)

    results = [using(name) for name in (None, "4", "16", None)]
    assert not np.allclose(results[0][0], results[1][0], atol=0.1)
    return [array for result in results for array in result]


def whisper(folder, provider):
    shutil.copytree(HERE / "whisper-cpu-fp32", folder)
    for pitch in (1, 2):
        with wave.open(str(folder / f"{pitch}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(np.int16(9000 * np.sin(pitch * np.arange(40000) ** 1.2 / 50)).tobytes())
    model = open_folder(folder, provider)
    processor, results = model.create_multimodal_processor(), []
    for files, beams in [(["1.wav"], 1), (["1.wav", "2.wav"], 1), (["2.wav"], 3)]:
        inputs = processor(["<|im_start|>The"] * len(files), audios=og.Audios.open(*(str(folder / f) for f in files)))
        options = {"batch_size": len(files), "num_beams": beams, "max_length": 8}
        results += generate(model, lambda generator, inputs=inputs: generator.set_inputs(inputs), **options)
    return results


VISION = """<ir_version: 10, opset_import: ["": 21]>
vision (float[N, crops, 3, 336, 336] pixel_values, int64[N, 2] image_sizes) => (float[count, 64] image_features) {
    crop_shape = Constant<value_ints = [-1, 3, 336, 336]>()  row_shape = Constant<value_ints = [-1, 64]>()
    all_crops = Reshape(pixel_values, crop_shape)
    pooled = AveragePool<kernel_shape = [7, 7], strides = [7, 7]>(all_crops)
    patches = Conv<strides = [2, 2]>(pooled, filters)  last = Transpose<perm = [0, 2, 3, 1]>(patches)
    rows = Reshape(last, row_shape)
    side = Constant<value_int = 336>()  grid = Div(image_sizes, side)
    high, wide = Split<axis = 1, num_outputs = 2>(grid)
    one = Constant<value_int = 1>()  twelve = Constant<value_int = 12>()  tile = Constant<value_int = 144>()
    tiles = Mul(high, wide)  with_whole = Add(tiles, one)  inner = Mul(with_whole, tile)
    lines = Add(high, one)  breaks = Mul(lines, twelve)  both = Add(inner, breaks)  each = Add(both, one)
    first = Constant<value_ints = [0]>()  total = ReduceSum<keepdims = 0>(each, first)
    image_features = Slice(rows, first, total)
}"""
EMBEDDING = """<ir_version: 10, opset_import: ["": 21]>
embedding (int64[B, S] input_ids, float[count, 64] image_features) => (float[B, S, 64] inputs_embeds) {
    zero = Constant<value_int = 0>()  is_picture = Less(input_ids, zero)  words = Max(input_ids, zero)
    text = Gather(table, words)  found = NonZero(is_picture)  places = Transpose(found)
    inputs_embeds = ScatterND(text, places, image_features)
}"""


def vision(folder, provider):
    """Phi-3-vision's three parts, whose processor gives a picture's places as negative tokens."""
    shutil.copytree(LLAMA, folder)
    for text, name, shape in [(VISION, "filters", (WIDTH, 3, 2, 2)), (EMBEDDING, "table", (VOCABULARY, WIDTH))]:
        part = onnx.parser.parse_model(text)
        part.graph.initializer.append(numpy_helper.from_array(noise(*shape), name))
        onnx.save(part, folder / f"{part.graph.name}.onnx")
    decoder = onnx.load(folder / "model.onnx")
    lookup = next(node for node in decoder.graph.node if "input_ids" in node.input)
    lookup.CopyFrom(helper.make_node("Identity", ["inputs_embeds"], lookup.output))
    for table in (weight for weight in decoder.graph.initializer if weight.name in ("cos_cache", "sin_cache")):
        table.CopyFrom(numpy_helper.from_array(np.tile(numpy_helper.to_array(table), (6, 1)), table.name))
    del decoder.graph.value_info[:]
    embeddings = helper.make_tensor_value_info("inputs_embeds", onnx.TensorProto.FLOAT, ["B", "S", WIDTH])
    next(value for value in decoder.graph.input if value.name == "input_ids").CopyFrom(embeddings)
    onnx.save(decoder, folder / "model.onnx")
    steps = [("DecodeImage", {"color_space": "RGB"}), ("Phi3ImageTransform", {"num_crops": 16, "num_img_tokens": 144})]
    transforms = [{"operation": {"name": kind, "type": kind, "attrs": attributes}} for kind, attributes in steps]
    (folder / "processor_config.json").write_text(json.dumps({"processor": {"name": "p", "transforms": transforms}}))
    Image.fromarray(RANDOM.integers(256, size=(9, 9, 3), dtype=np.uint8)).resize((200, 200)).save(folder / "a.png")

    def change(model):
        model["type"], model["vision"] = "phi3v", {"filename": "vision.onnx"}
        model["embedding"] = {"filename": "embedding.onnx", "session_options": {}}
        model["context_length"] = 2600
        del model["decoder"]["inputs"]["input_ids"]

    model = open_folder(folder, provider, change)
    processor, results = model.create_multimodal_processor(), []
    for prompt, images in [("<|image_1|>\nThe fox", og.Images.open(str(folder / "a.png"))), ("The dog", None)]:
        inputs = processor(prompt, images=images)
        results += generate(model, lambda generator, inputs=inputs: generator.set_inputs(inputs), max_length=2600)
    return results


if __name__ == "__main__":
    name, folder, provider = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    og.disable_telemetry_events()
    np.savez(folder / f"{name}.npz", *globals()[name](folder / provider, provider))
