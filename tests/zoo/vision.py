"""Classification and detection, on a photograph of a cat."""

import json

import numpy as np
from PIL import Image


def _pixels(zoo, folder, width, height):
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    with Image.open(zoo.cache.get("pictures/cat.png")) as picture:
        colours = np.asarray(picture.convert("RGB").resize((width, height))) / 255
    normalised = (colours - settings["image_mean"]) / settings["image_std"]
    return {"pixel_values": np.ascontiguousarray(normalised.transpose(2, 0, 1)[None], np.float32)}


def _label(folder, index):
    return json.loads((folder / "config.json").read_text())["id2label"][str(index)].split(",")[0]


def _classify(zoo, name):
    folder = zoo.cache.get(name)
    with zoo.open(folder / "model.onnx") as run:
        label = _label(folder, run(_pixels(zoo, folder, 224, 224))["logits"].argmax())
    assert label in ("tabby", "tiger cat", "Egyptian cat"), label
    return f'sees "{label}"'


def resnet50(zoo):
    return _classify(zoo, "resnet50-optimum")


def vit(zoo):
    return _classify(zoo, "vit")


def detr(zoo):
    folder = zoo.cache.get("detr")
    with zoo.open(folder / "model.onnx") as run:
        for size in [(451, 300), (333, 225)]:
            odds = np.exp(run(_pixels(zoo, folder, *size))["logits"][0].astype(np.float64))
            # The last class is "no object".
            scores = (odds / odds.sum(axis=1, keepdims=True))[:, :-1].max(axis=0)
            label = _label(folder, scores.argmax())
            assert (label, scores.max() > 0.9) == ("cat", True), f"{label}, {scores.max():.2f}"
    return f'finds "{label}" at two sizes'
