"""Reads the inputs that a user gives, and checks them against the model."""

import re
from pathlib import Path

import onnx

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.store.npz import NPZ_ERRORS, content_type, load_npz, parse_value
from ortfuzz.fuzz.triage.locating import inside
from ortfuzz.generators.dtypes import dtype_name, numpy_dtype
from ortfuzz.generators.protos import fed_inputs
from ortfuzz.generators.tensor_type import Shape, TensorType
from ortfuzz.generators.value import Value, tensors_of


def read_inputs(path: Path, model: onnx.ModelProto) -> dict[str, Value]:
    """From an .npz file, a test_data_set folder, or a folder that holds one."""
    if not path.exists():
        raise BadInput(f"{path} does not exist")
    try:
        feeds = _read_data_set(path, model) if path.is_dir() else load_npz(path, model)
    except (*NPZ_ERRORS, OSError, TypeError, KeyError) as error:
        raise BadInput(f"cannot read the inputs in {path}{' as an .npz file' * path.is_file()}: {error}") from error
    _check(path, feeds, model.graph)
    return feeds


def _read_data_set(folder: Path, model: onnx.ModelProto) -> dict[str, Value]:
    folder = next(iter(sorted(folder.glob("test_data_set_*"))), folder)
    numbered = {
        int(match[1]): path for path in folder.iterdir() if (match := re.fullmatch(r"input_(\d+)\.pb", path.name))
    }
    if not numbered:
        raise BadInput(f"{folder} holds no input_N.pb files")
    inputs, feeds = fed_inputs(model.graph), {}
    by_name = {value.name: value for value in model.graph.input}
    for number, path in sorted(numbered.items()):
        content = inside(folder, path.name, "the input").read_bytes()
        # Many data sets leave their values unnamed, and rely on the order.
        value = inputs[number] if number < len(inputs) else onnx.ValueInfoProto()
        name = onnx.TensorProto.FromString(content).name if value.type.HasField("tensor_type") or not value.name else ""
        feeds[name or value.name] = parse_value(content, by_name.get(name, value).type)
    return feeds


def _check(path: Path, feeds: dict[str, Value], graph: onnx.GraphProto) -> None:
    declared = {value.name: value for value in graph.input}
    missing = [value.name for value in fed_inputs(graph) if value.name not in feeds]
    unknown = [name for name in feeds if name not in declared]
    if missing or unknown:
        problems = [
            f"lacks the input {missing[0]!r}" if missing else "",
            f"has {unknown[0]!r}, which is no input" if unknown else "",
        ]
        raise BadInput(f"{path} {' and '.join(filter(None, problems))}. The model's inputs are {list(declared)[:12]}")
    for name, array in tensors_of(feeds).items():
        wanted = TensorType.from_proto(content_type(declared[name].type))
        if not wanted.dtype:
            raise BadInput(f"in {path}, {name!r} is a tensor, but the model wants none. Give a test_data_set folder")
        if array.dtype != numpy_dtype(wanted.dtype):
            raise BadInput(f"in {path}, {name!r} is {array.dtype}, but the model wants {dtype_name(wanted.dtype)}")
        if not fits(array.shape, wanted):
            raise BadInput(
                f"in {path}, {name!r} has shape {list(array.shape)}, "
                f"but the model wants {list(wanted.dims)} (-1 is any size)"
            )


def fits(shape: Shape, wanted: TensorType) -> bool:
    sizes = zip(wanted.dims, shape, strict=False)
    return wanted.shape is None or (
        len(shape) == len(wanted.shape) and all(size < 0 or size == given for size, given in sizes)
    )


def parse_shapes(texts: list[str], graph: onnx.GraphProto) -> dict[str, Shape]:
    """Each text is NAME=2,3 or NAME=2x3, where NAME is an input or a symbolic dimension."""
    inputs = {value.name: TensorType.from_proto(value.type) for value in graph.input}
    symbols = {dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim} - {""}
    shapes = {}
    for text in texts:
        match = re.fullmatch(r"(.+)[=:]\s*[\[(]?(\d+(?:\s*[,x]\s*\d+)*)[\])]?", text, re.DOTALL)
        if not match:
            raise BadInput(f"--shape takes NAME=2,3; not {text!r}")
        name, shape = match[1], tuple(map(int, re.findall(r"\d+", match[2])))
        if name not in inputs and not (name in symbols and len(shape) == 1):
            raise BadInput(
                f"--shape {text!r} fits none of the inputs {list(inputs)[:12]} or dimensions {sorted(symbols)[:12]}"
            )
        if name in inputs and not fits(shape, inputs[name]):
            raise BadInput(
                f"--shape {text!r} contradicts the model, which wants {list(inputs[name].dims)} (-1 is any size)"
            )
        shapes[name] = shape
    return shapes
