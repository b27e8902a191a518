"""Fetches six public models, exports those that have no ONNX file, and writes inputs for each. It takes torch."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download

random = np.random.default_rng(0)


def tokens(rows, length, vocabulary):
    ids = random.integers(5, vocabulary, (rows, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


class Logits(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def fetched(name, repository, file, feeds):
    shutil.copy(hf_hub_download(repository, file), folder / f"{name}.onnx")
    np.savez(folder / f"{name}.npz", **feeds)


def exported(name, model, feeds, external=False):
    path, arguments = folder / f"{name}.onnx", tuple(map(torch.from_numpy, feeds.values()))
    options = {"input_names": list(feeds), "output_names": ["logits"], "opset_version": 17, "dynamo": False}
    torch.onnx.export(Logits(model.eval(), list(feeds)).eval(), arguments, path, **options)
    if external:
        onnx.save(onnx.load(path), path, save_as_external_data=True, location=f"{name}.data")
    np.savez(folder / f"{name}.npz", **feeds)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
folder.mkdir(exist_ok=True)

text = tokens(2, 16, 20000)
fetched("minilm", "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", {**text, "token_type_ids": 0 * text["input_ids"]})
speech = {"input": random.integers(10, 60, (1, 30)), "input_lengths": [30], "scales": np.float32([0.667, 1, 0.8])}
fetched("piper", "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", speech)
phonemes = [[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0]]
speech = {"input_ids": phonemes, "style": np.float32(random.normal(size=(1, 256)) / 10), "speed": np.float32([1])}
for name, file in (("kokoro", "model"), ("kokoro_int8", "model_quantized")):
    fetched(name, "onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}.onnx", speech)

image = {"pixel_values": np.float32(random.normal(size=(1, 3, 224, 224)))}
exported("resnet", transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"), image)
eager = {"attn_implementation": "eager", "use_cache": False}
exported(
    "gpt2", transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2", **eager), tokens(1, 32, 50000)
)
text = tokens(1, 32, 50000)
bart = transformers.AutoModel.from_pretrained("facebook/bart-large-mnli", **eager)
exported("bart", bart, {**text, "decoder_input_ids": text["input_ids"][:, :16]}, external=True)
