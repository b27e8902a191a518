"""Reads the options and shapes that a user typed, and refuses those that could have no effect on any build."""

import re
from collections.abc import Sequence

import onnx

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.harness.vetting import near_match
from ortfuzz.generators import known_options
from ortfuzz.generators.attributes import ATTRIBUTES, attribute_text, attribute_value
from ortfuzz.generators.case import Settings
from ortfuzz.generators.protos import dimension_names
from ortfuzz.generators.tensor_type import Shape, TensorType

_DISABLING_KEY = "optimization.disable_specified_optimizers"
# The attributes that a case may not set, with the reason.
_RESERVED = {
    "graph_optimization_level": "ortfuzz tries every level",
    **dict.fromkeys(("log_severity_level", "log_verbosity_level", "logid", "log_id"), "ortfuzz reads ORT's log"),
    "optimized_model_filepath": "each of many sessions would overwrite the file",
    **dict.fromkeys(("enable_profiling", "profile_file_prefix"), "each of many sessions would write a profile"),
    "use_per_session_threads": "a worker has no global thread pools",
}


def typed_settings(
    session_options: Sequence[str], provider_options: Sequence[str], dimensions: Sequence[str], graph: onnx.GraphProto
) -> Settings:
    config, attributes = {}, {}
    for key, value in _pairs(session_options, "--session-option").items():
        # ORT also spells its attributes as config keys.
        name = key.removeprefix("session.")
        if name in _RESERVED:
            raise BadInput(f"--session-option cannot set {key}: {_RESERVED[name]}")
        try:
            if name in ATTRIBUTES:
                attributes[name] = attribute_text(attribute_value(name, value))
            else:
                config[key] = _config_value(key, value)
        except ValueError as error:
            raise BadInput(f"the session option {key} takes {error}; not {value!r}") from None
    disabled = tuple(re.findall(r"[^;,\s]+", config.pop(_DISABLING_KEY, "")))
    return Settings(
        config,
        _pairs(provider_options, "--provider-option"),
        free_dimensions=_free_dimensions(dimensions, graph),
        disabled=disabled,
        attributes=attributes,
    )


def parse_shapes(texts: list[str], graph: onnx.GraphProto) -> dict[str, Shape]:
    """Each text is NAME=2,3 or NAME=2x3, where NAME is an input or a symbolic dimension."""
    inputs = {value.name: TensorType.from_proto(value.type) for value in graph.input}
    symbols = {name for value in graph.input for name in dimension_names(value)} - {""}
    shapes = {}
    for text in texts:
        match = re.fullmatch(r"(.+)[=:]\s*[\[(]?(\d+(?:\s*[,x]\s*\d+)*)[\])]?", text, re.DOTALL)
        if not match:
            raise BadInput(f"--shape takes NAME=2,3; not {text!r}")
        name, shape = match[1], tuple(map(int, re.findall(r"\d+", match[2])))
        if max(shape) >= 1 << 63:
            raise BadInput(f"--shape {text!r} has a size that no int64 holds")
        if name not in inputs and not (name in symbols and len(shape) == 1):
            raise BadInput(
                f"--shape {text!r} fits none of the inputs {list(inputs)[:12]} or dimensions {sorted(symbols)[:12]}"
            )
        if name in inputs and not inputs[name].fits(TensorType(0, shape)):
            raise BadInput(
                f"--shape {text!r} contradicts the model, which wants {list(inputs[name].dims)} (-1 is any size)"
            )
        shapes[name] = shape
    given = [(name, shape[0]) for name, shape in shapes.items() if name not in inputs]
    for value in graph.input:
        given += zip(dimension_names(value), shapes.get(value.name, ()), strict=False)
    sizes = dict(given)
    for name, size in given:
        if name and size != sizes[name]:
            raise BadInput(f"--shape gives the dimension {name!r} two sizes, {size} and {sizes[name]}")
    return shapes


def _config_value(key: str, value: str) -> str:
    if known_options.is_switch(key) and value not in ("0", "1"):
        raise ValueError("0 or 1")
    if key in known_options.INTEGERS and not re.fullmatch("-?[0-9]+", value):
        raise ValueError("an integer")
    return value


def _pairs(texts: Sequence[str], option: str) -> dict[str, str]:
    for text in texts:
        if not text.partition("=")[0] or "=" not in text:
            raise BadInput(f"{option} takes KEY=VALUE; not {text!r}")
    return dict(text.split("=", 1) for text in texts)


def _free_dimensions(texts: Sequence[str], graph: onnx.GraphProto) -> dict[str, str]:
    known, sizes = {name for value in graph.input for name in dimension_names(value)} - {""}, dict[str, str]()
    for text in texts:
        if not (match := re.fullmatch(r"(.+)=([0-9]{1,18})", text, re.DOTALL)):
            raise BadInput(f"--free-dimension takes NAME=SIZE; not {text!r}")
        name, size = match[1], str(int(match[2]))
        if name not in known:
            raise BadInput(
                f"the model's inputs have no dimension {name!r}, only {sorted(known)[:12]}{near_match(name, known)}"
            )
        if sizes.setdefault(name, size) != size:
            raise BadInput(f"--free-dimension gives {name!r} two sizes")
    return sizes
