"""Fills a folder with public ONNX models, and with what torch, skl2onnx and ORT's tools export, for `real_facts.py`.

It takes torch, transformers, skl2onnx, onnxruntime and onnxruntime-genai. Exports have few layers.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import skl2onnx
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from onnxruntime import quantization
from onnxruntime.transformers import float16, optimizer
from sklearn import cluster, ensemble, impute, linear_model, neighbors, neural_network, pipeline, preprocessing, svm
from sklearn.feature_extraction.text import TfidfVectorizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
folder.mkdir(exist_ok=True)
random, names = np.random.default_rng(0), {}


def made(name, feeds, make):
    """What an earlier run has made is kept."""
    stem = "".join(filter(str.isalnum, name))
    names[stem] = name
    (folder / "names.json").write_text(json.dumps(names))
    np.savez(folder / f"{stem}.npz", **feeds)
    print(name, flush=True)
    if not (path := folder / f"{stem}.onnx").exists():
        make(path)
    return path


def fetched(repository, file, feeds):
    name = f"{repository} ({Path(file).name})"
    return made(name, feeds, lambda path: shutil.copy(hf_hub_download(repository, file), path))


class Called(torch.nn.Module):
    def __init__(self, model, keywords):
        super().__init__()
        self.model, self.keywords = model, keywords

    def forward(self, *inputs):
        return self.model(**dict(zip(self.keywords, inputs, strict=True)))[0]


def exported(name, model, feeds, dynamo=False, folded=True):
    def export(path):
        options = {"opset_version": 20, "external_data": False}
        if not dynamo:
            options = {
                "opset_version": 17,
                "do_constant_folding": folded,
                "dynamic_axes": {each: {0: "batch"} for each in feeds},
            }
        inputs = tuple(map(torch.from_numpy, feeds.values()))
        torch.onnx.export(
            Called(model(), list(feeds)).eval(), inputs, path, input_names=list(feeds), dynamo=dynamo, **options
        )

    return made(f"{name}, as torch exports it{' with dynamo' if dynamo else ''}", feeds, export)


def transformer(kind, **sizes):
    config = transformers.AutoConfig.for_model(kind, **sizes)
    return lambda: transformers.AutoModel.from_config(config, attn_implementation="eager")


def floats(*shape):
    return np.float32(random.normal(size=shape))


ids = random.integers(5, 500, (2, 16))
text = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
typed = {**text, "token_type_ids": 0 * ids}
minilm = fetched("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", typed)
fetched("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", typed)
speech = {"input": ids[:1], "input_lengths": np.array([16]), "scales": np.float32([0.667, 1, 0.8])}
fetched("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", speech)
speech = {"input_ids": ids[:1], "style": floats(1, 256), "speed": np.float32([1])}
for file in ("model", "model_quantized"):
    fetched("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}.onnx", speech)


def built(precision, provider, path):
    with tempfile.TemporaryDirectory() as scratch:
        source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"])
        options = ["-i", source, "-o", scratch, "-c", scratch, "-p", precision, "-e", provider]
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        subprocess.run([*builder, *options, "--extra_options", "num_hidden_layers=2"], check=True)
        onnx.save(onnx.load(f"{scratch}/model.onnx"), path)


for precision, provider, dtype in (("int4", "cpu", np.float32), ("fp16", "cuda", np.float16)):
    past = {f"past_key_values.{at}.{each}": dtype(floats(2, 3, 4, 64)) for at in (0, 1) for each in ("key", "value")}
    prompt = {"input_ids": ids, "attention_mask": np.ones((2, 20), np.int64), **past}
    made(f"SmolLM2, as onnxruntime-genai builds it in {precision}", prompt, partial(built, precision, provider))

small = {"num_hidden_layers": 1, "vocab_size": 512}
image, sound = {"pixel_values": floats(2, 3, 224, 224)}, {"input_values": floats(2, 4000)}
llama = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
whisper = {"encoder_layers": 1, "decoder_layers": 1, "use_cache": False}
bert = exported("BERT", transformer("bert", **small), typed)
exported("BERT", transformer("bert", **small), typed, dynamo=True)
gpt2 = exported("GPT-2", transformer("gpt2", use_cache=False, **small), text)
decoder = exported("Llama", transformer("llama", use_cache=False, **small, **llama), text)
exported("Llama", transformer("llama", use_cache=False, **small, **llama), text, dynamo=True)
exported("T5", transformer("t5", use_cache=False, num_layers=1, vocab_size=512), {**text, "decoder_input_ids": ids})
exported(
    "Whisper",
    transformer("whisper", **whisper),
    {"input_features": floats(2, 80, 3000), "decoder_input_ids": ids},
    dynamo=True,
)
exported("wav2vec 2.0", transformer("wav2vec2", **small), sound)
exported("DINOv2", transformer("dinov2", num_hidden_layers=1, image_size=518), image)
exported("SegFormer", transformer("segformer", depths=[1] * 4), image)
exported("Swin", transformer("swin", depths=[2, 1, 1, 1]), image)

picture = {"pixel_values": floats(2, 3, 128, 128)}
resnet = exported("ResNet", transformer("resnet", depths=[1, 2, 1, 1]), picture)
exported("ResNet", transformer("resnet", depths=[1, 2, 1, 1]), picture, dynamo=True)
exported("ResNet without folding", transformer("resnet", depths=[1, 2, 1, 1]), picture, folded=False)
mobile = exported("MobileNetV2", transformer("mobilenet_v2"), picture)
exported(
    "EfficientNet", transformer("efficientnet", width_coefficient=1.0, depth_coefficient=0.3, hidden_dim=1280), picture
)
exported("ConvNeXt", transformer("convnext", depths=[1] * 4), picture)
exported("RT-DETR", transformer("rt_detr", decoder_layers=1, num_queries=20), picture)
for cell in (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN):
    exported(
        f"a bidirectional {cell.__name__}",
        lambda cell=cell: cell(8, 16, bidirectional=True),
        {"input": floats(5, 2, 8)},
    )


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [picture]

    def get_next(self):
        return self.left.pop() if self.left else None


def fused(source, kind, half, path):
    model = optimizer.optimize_model(str(source), kind, opt_level=0)
    if half:
        model.convert_float_to_float16()
    model.save_model_to_file(str(path))


def quantized(source, form, path):
    quantization.quant_pre_process(source, path, skip_symbolic_shape=True)
    quantization.quantize_static(path, path, Calibration(), form, per_channel=source is mobile)


def halved(source, path):
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def optimized(source, path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(source, options)


for name, source in (("ResNet", resnet), ("MobileNetV2", mobile)):
    for form in quantization.QuantFormat:
        made(f"{name}, as ORT's quantizer writes it in {form.name} form", picture, partial(quantized, source, form))
    made(f"{name}, as ORT saves it optimized", picture, partial(optimized, source))
for name, source, feeds in (
    ("MiniLM", minilm, typed),
    ("BERT", bert, typed),
    ("Llama", decoder, text),
    ("ResNet", resnet, picture),
):
    made(f"{name}, as ORT's tool converts it to float16", feeds, partial(halved, source))
made("BERT, as ORT saves it optimized", typed, partial(optimized, bert))
made("MiniLM, as ORT's transformer tool fuses it", typed, partial(fused, minilm, "bert", False))
made("MiniLM, as ORT's transformer tool fuses it in float16", typed, partial(fused, minilm, "bert", True))
made("GPT-2, as ORT's transformer tool fuses it in float16", text, partial(fused, gpt2, "gpt2", True))

rows, words = floats(60, 4), np.array(["red fish", "blue fish", "one red boat"] * 20, object)
steps = [impute.SimpleImputer(), preprocessing.StandardScaler(), preprocessing.Normalizer()]
estimators = [
    *(ensemble.RandomForestClassifier(3), ensemble.RandomForestRegressor(3)),
    *(ensemble.GradientBoostingClassifier(n_estimators=3), ensemble.GradientBoostingRegressor(n_estimators=3)),
    *(linear_model.LogisticRegression(), linear_model.LinearRegression(), svm.SVC(probability=True), svm.SVR()),
    *(neural_network.MLPClassifier(max_iter=5), neighbors.KNeighborsClassifier(), cluster.KMeans(3)),
]
fitted = [(pipeline.make_pipeline(*steps, each), rows) for each in estimators]
fitted += [
    (pipeline.make_pipeline(TfidfVectorizer()), words),
    (pipeline.make_pipeline(preprocessing.OneHotEncoder()), np.int64(rows)),
]
for model, data in fitted:
    made(
        f"scikit-learn's {type(model[-1]).__name__}, as skl2onnx exports it",
        {"X": data},
        lambda path, model=model, data=data: onnx.save(
            skl2onnx.to_onnx(model.fit(data, np.arange(60) % 3), data), path
        ),
    )
