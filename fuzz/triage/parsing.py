"""Reads a model file in any of ONNX's forms, and says what else it is if it is not one."""

import graphlib
import heapq
import itertools
import json
import re
from collections.abc import Iterable
from pathlib import Path

import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.generators.protos import reads, subgraphs

MAX_PROTOBUF_BYTES = 2**31 - 1
MAX_TEXT_BYTES = 16 << 20
MAX_NODES = 5_000_000
MAX_NESTING = 16
LFS_POINTER = b"version https://git-lfs"

# A string or a comment, in protobuf's text form or in ONNX's own.
_QUOTED = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|#.*""")
_OTHER_FORMATS = (
    (0, LFS_POINTER, "a Git LFS pointer, not the model itself. Run `git lfs pull`"),
    (4, b"ORTM", "in ORT format, whose graph is already optimized. Use the .onnx file that it was converted from"),
    (0, b"\x80", "a Python pickle, which ortfuzz never loads. Export the model to ONNX"),
    (0, b"\x1f\x8b", "compressed with gzip. Unpack it first"),
    (0, b"<!DOCTYPE", "a web page, perhaps from a failed download"),
    (0, b"<html", "a web page, perhaps from a failed download"),
    (0, b"\x93NUMPY", "a numpy array, not a model"),
)


def parse_model(path: Path) -> onnx.ModelProto:
    """External data is not read. The nodes come back in an order in which they can run."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        raise BadInput(f"{path} is empty")
    for offset, magic, what in _OTHER_FORMATS:
        if head[offset:].lower().startswith(magic.lower()):
            raise BadInput(f"{path} is {what}")
    if size > MAX_PROTOBUF_BYTES:
        raise BadInput(
            f"{path} is over protobuf's limit of 2 GiB, so no runtime can read it. Save it with external data"
        )
    is_text = not re.search(r"[\x00-\x08\x0e-\x1f]", _decoded(head))
    model = _from_text(path, size) if is_text else _from_binary(path)
    if not model.HasField("graph") or not model.opset_import:
        raise BadInput(
            f"{path} has no {'opset' if model.HasField('graph') else 'graph'}: it is truncated, or not an ONNX model"
        )
    if len(model.graph.node) > MAX_NODES:
        raise BadInput(f"{path} has more than the limit of {MAX_NODES:,} nodes")
    _check_functions(model)
    _sort(model.graph, 0)
    return model


def _decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), errors="replace")


def _from_binary(path: Path) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise BadInput(f"{path} is truncated, corrupt, nested past protobuf's limit, or not an ONNX model") from None


def _from_text(path: Path, size: int) -> onnx.ModelProto:
    if size > MAX_TEXT_BYTES:
        raise BadInput(f"{path} is text, and past the limit of {MAX_TEXT_BYTES >> 20} MiB for that")
    text = _decoded(path.read_bytes())
    depths = itertools.accumulate(1 if bracket in "{(" else -1 for bracket in re.findall(r"[{}()]", text))
    if max(depths, default=0) > 8 * MAX_NESTING:
        raise BadInput(f"{path} nests deeper than the limit of {MAX_NESTING} subgraphs")
    try:
        if text.lstrip().startswith("{"):
            return json_format.Parse(text, onnx.ModelProto())
        if "=>" in _QUOTED.sub("", text):
            return onnx.parser.parse_model(text)
        return text_format.Parse(text, onnx.ModelProto())
    except (onnx.parser.ParseError, text_format.ParseError, json_format.ParseError, ValueError, IndexError) as error:
        raise BadInput(f"{path} is text, but not an ONNX model: {str(error)[:300]}") from None


def _check_functions(model: onnx.ModelProto) -> None:
    """A few kilobytes of functions that call each other can expand to billions of nodes."""
    functions = {(function.domain, function.name): function for function in model.functions}
    sizes: dict[tuple[str, str], int] = {}

    def expanded(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise BadInput(f"the model's functions are recursive, or nest deeper than the limit of {MAX_NESTING}")
        total = 0
        for node in nodes:
            key = node.domain, node.op_type
            if key in functions and key not in sizes:
                sizes[key] = expanded(functions[key].node, depth + 1)
            total += sizes.get(key, 1) + sum(expanded(graph.node, depth + 1) for graph in subgraphs(node))
        return total

    if functions and expanded(model.graph.node, 0) > MAX_NODES:
        raise BadInput(f"the model's functions expand to more than the limit of {MAX_NODES:,} nodes")


def _sort(graph: onnx.GraphProto, depth: int) -> None:
    """ORT accepts nodes in any order. Those that are in order already keep it, since some bugs depend on it."""
    if depth > MAX_NESTING:
        raise BadInput(f"the model nests deeper than the limit of {MAX_NESTING} subgraphs")
    producer = {name: index for index, node in enumerate(graph.node) for name in node.output}
    in_order = True
    for index, node in enumerate(graph.node):
        for subgraph in subgraphs(node):
            _sort(subgraph, depth + 1)
        in_order = in_order and all(producer.get(name, -1) < index for name in reads(node))
    if in_order:
        return
    nodes = list(graph.node)
    needs = {at: {producer[name] for name in reads(node) if name in producer} for at, node in enumerate(nodes)}
    sorter, ready, order = graphlib.TopologicalSorter(needs), list[int](), []
    try:
        sorter.prepare()
    except graphlib.CycleError:
        raise BadInput("the model is invalid: its nodes form a cycle") from None
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    del graph.node[:]
    graph.node.extend(nodes[index] for index in order)
