"""The models that the benchmarks run, and inputs for them."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from networks import NETWORKS, OnnxLayers, Weights

FOLDER = Path(tempfile.gettempdir(), "graphkiln-benchmarks")


class Model(NamedTuple):
    make_file: Callable
    feeds: dict  # For each size's name, how to make the inputs.


def seeded_feed(name, batch):
    return NETWORKS[name][1](Weights(np.float32), batch)


def seeded_file(name):
    FOLDER.mkdir(exist_ok=True)
    model = OnnxLayers(np.float32).model(NETWORKS[name][0], seeded_feed(name, 1), "batch")
    onnx.save(model, path := FOLDER / f"{name}.onnx")
    return path


resnet50, images = functools.partial(seeded_file, "resnet50"), functools.partial(seeded_feed, "resnet50")


def minilm(name="model"):
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(1000, 30_000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def _feeds(make_feed, *sizes):
    return {" x ".join(map(str, size)): functools.partial(make_feed, *size) for size in sizes}


MODELS = {
    "resnet50": Model(resnet50, _feeds(images, [1], [3], [8])),
    "bert-base": Model(lambda: seeded_file("bert-base"), _feeds(functools.partial(seeded_feed, "bert-base"), [1], [8])),
    "minilm": Model(minilm, _feeds(tokens, (1, 16), (1, 128), (3, 47), (8, 128), (2, 500))),
    "minilm-int8": Model(lambda: minilm("model_quantized"), _feeds(tokens, (1, 16), (1, 128), (8, 128))),
}


def _stored(path):
    files = sorted(path.parent.glob(f"{path.stem}.*.npz"))
    return Model(lambda: path, {file.suffixes[-2][1:]: lambda file=file: dict(np.load(file)) for file in files})


def add_model_options(parser):
    parser.add_argument("--folder", type=Path, help="your own models: NAME.onnx, with inputs in NAME.SIZE.npz")
    parser.add_argument("-k", dest="pattern", default="", help="only the cases with this in their name")


def chosen_models(options):
    models = {path.stem: _stored(path) for path in sorted(options.folder.glob("*.onnx"))} if options.folder else MODELS
    return {name: model for name, model in models.items() if options.pattern in name}
