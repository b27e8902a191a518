"""The graph that is being drawn, and the values that its next node may read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import onnx
from onnx import helper, numpy_helper

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.drafting.kernels import Kernels, element, type_proto
from ortfuzz.generators.drafting.sizes import MAX_ELEMENTS
from ortfuzz.generators.dtypes import dtype_name, dtype_named
from ortfuzz.generators.operators.checking import operand_of
from ortfuzz.generators.operators.node import Operand
from ortfuzz.generators.protos import IR_VERSION, reads
from ortfuzz.generators.value import Array, Value

FED, CONSTANT = "fed", "constant"
# How a model declares the sizes of its inputs.
DECLARATIONS = ("static", "symbolic", "unknown")


class Held(NamedTuple):
    """A value in a graph. `type` is spelled as schemas do. In a shape, -1 is a size that the data decides."""

    name: str
    type: str
    operand: Operand

    @property
    def is_tensor(self) -> bool:
        return self.type.startswith("tensor")

    @property
    def static(self) -> bool:
        return self.is_tensor and -1 not in self.operand.shape

    def declared(self, sizes: str = "static") -> onnx.ValueInfoProto:
        if not self.is_tensor:
            return onnx.ValueInfoProto(name=self.name, type=type_proto(self.type))
        # Equal sizes share a symbol, as they would where they have to be equal.
        dims = [
            None if size < 0 or sizes == "unknown" else f"n{size}" if sizes == "symbolic" else size
            for size in self.operand.shape
        ]
        return helper.make_tensor_value_info(self.name, self.operand.dtype, dims)


class Leaf(NamedTuple):
    """A value that no node computes. Its `form` is FED, CONSTANT, or "" once a subgraph holds it."""

    held: Held
    value: Value
    form: str


@cache
def ir_version(opset: int) -> int:
    return max(IR_VERSION, helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True))


def tensor_held(name: str, dtype: int, shape: Sequence[int]) -> Held:
    return Held(name, f"tensor({dtype_name(dtype)})", Operand(dtype, tuple(shape)))


class Scope:
    """A main graph, or with `outer` a subgraph. Leaves, functions and opsets belong to the main graph.

    If it is `free`, a new node reads the values in `pool` where they fit.
    """

    def __init__(self, kernels: Kernels, opset: int, *, free: bool = False, outer: Scope | None = None) -> None:
        self.kernels, self.free = kernels, free
        self.opsets: dict[str, int] = outer.opsets if outer else {"": opset}
        self.pool: list[Held] = list(outer.pool) if outer else []
        self.nodes: list[onnx.NodeProto] = []
        self.computed: list[Held] = []
        self.leaves: list[Leaf] = outer.leaves if outer else []
        self.functions: list[onnx.FunctionProto] = outer.functions if outer else []
        self.names: list[str] = outer.names if outer else []

    def inner(self) -> Scope:
        return Scope(self.kernels, self.opsets[""], free=True, outer=self)

    def name(self, wanted: str) -> str:
        """Names follow the choices that led to them, so that dropping one node leaves the others' as they were."""
        name = wanted if wanted not in self.names else f"{wanted}_{len(self.names)}"
        self.names.append(name)
        return name

    def leaf(self, name: str, spelling: str, value: Value, form: str, *, shared: bool = False) -> Held:
        """A `shared` one may be read by later nodes too."""
        operand = operand_of(value)
        if operand.items == ():
            operand = operand._replace(dtype=dtype_named(element(spelling)))
        held = Held(self.name(name), spelling, operand)
        self.leaves.append(Leaf(held, value, form))
        self.pool += [held] * shared
        return held

    def constant(self, name: str, array: Array, form: str = CONSTANT) -> Held:
        return self.leaf(name, f"tensor({dtype_name(operand_of(array).dtype)})", array, form)

    def add(self, node: onnx.NodeProto, results: Sequence[Held] = ()) -> None:
        """`results` are outputs of the graph unless something reads them."""
        if any(math.prod(map(abs, each.operand.shape)) > 2 * MAX_ELEMENTS for each in results):
            raise InvalidGraph("tensors must be small")
        self.nodes.append(node)
        self.computed += results
        self.pool += results

    def unread(self) -> list[Held]:
        read = {name for node in self.nodes for name in reads(node)}
        return [held for held in self.computed if held.name not in read]

    @contextmanager
    def attempt(self, choices: Choices) -> Iterator[None]:
        """If what is drawn inside is invalid, the graph and the choices are as they were before."""
        lists = [self.nodes, self.computed, self.pool, self.names, self.leaves, self.functions]
        lengths, opsets, made = list(map(len, lists)), dict(self.opsets), choices.made  # type: ignore[arg-type]
        try:
            yield
        except InvalidGraph:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]  # type: ignore[attr-defined]
            self.opsets.clear()
            self.opsets.update(opsets)
            choices.forget(made)
            raise

    def case(self, outputs: Sequence[Held], sizes: str = "static") -> Case:
        fed = [(held, value) for held, value, form in self.leaves if form == FED]
        graph = onnx.GraphProto(
            name="g",
            node=self.nodes,
            input=[held.declared(sizes) for held, _ in fed],
            output=[held.declared("unknown") for held in outputs],
            initializer=[
                numpy_helper.from_array(held.operand.array, held.name)
                for held, _, form in self.leaves
                if form == CONSTANT and held.operand.array is not None
            ],
        )
        return Case(self.model(graph), {held.name: value for held, value in fed})

    def model(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(*item) for item in self.opsets.items()]
        return onnx.ModelProto(
            ir_version=ir_version(self.opsets[""]), opset_import=opsets, graph=graph, functions=self.functions
        )
