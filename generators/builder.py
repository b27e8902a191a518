"""The typed graph builder that patterns are written with."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ortfuzz.generators.capabilities import CONTRIB, Capabilities, Signature
from ortfuzz.generators.case import Carry, InvalidGraph, Settings
from ortfuzz.generators.dtypes import FLOAT, FLOATS, numpy_dtype
from ortfuzz.generators.graph import Graph, Leaf, Node, make_node
from ortfuzz.generators.tensor_type import Shape, TensorType

T = TypeVar("T")
Span = tuple[float, float]

POSITIVE: Span = (0.5, 3)
# Empty and 1 most often; then either side of ORT's thresholds: 8 shared elements, 16 channels, 127 inline bytes.
_SIZES = (0, 0, 0, 1, 1, 1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 40)


class Value(NamedTuple):
    name: str
    dtype: int
    shape: Shape


class Knob(NamedTuple):
    """A choice that a pattern offered. Any but the first is a twist.

    `theme` and `says` are formatted with the choice. A `common` knob is drawn for most cases.
    """

    kind: str
    choices: tuple[Any, ...]
    theme: str
    says: str
    common: bool = False


class Builder:
    """Any operator is a method: `g.MatMul(a, b)`. `chosen` gives the knobs that are off their default."""

    def __init__(self, capabilities: Capabilities, chosen: Mapping[str, Any]) -> None:
        self.build = capabilities
        self.knobs: dict[str, Knob] = {}
        self.opset, self.dtype, self.runs = 17, FLOAT, 1
        self.first_input: Value | None = None
        self._chosen = chosen
        self._prefix, self._sharing = "", False
        self._incoming: Value | None = None
        self._leaves: dict[str, Leaf] = {}
        self._nodes: list[Node] = []
        self._types: dict[str, TensorType] = {}
        self._counts: Counter[str] = Counter()
        self._settings = Settings()

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.op, op)

    def knob(self, name: str, knob: Knob) -> Any:
        name = self._prefix + name
        self.knobs[name] = knob
        choice = self._chosen.get(name, knob.choices[0])
        return choice if choice in knob.choices else knob.choices[0]

    def option(self, name: str, default: T, *others: T, theme: str | None = None) -> T:
        """A deviation that only this pattern knows of. Options with one `theme` count as one cause."""
        knob = Knob("option", (default, *others), name if theme is None else theme, _says(name, default))
        choice: T = self.knob(name, knob)
        return choice

    def variant(self, name: str, default: T, *others: T, theme: str | None = None) -> T:
        """One of several forms of the pattern, all drawn often. Each counts as a cause of its own."""
        theme = f"{name} {{}}" if theme is None else theme
        choice: T = self.knob(name, Knob("option", (default, *others), theme, _says(name, default), common=True))
        return choice

    def size(self, name: str, default: int) -> int:
        return self._size(name, default, f"there are {{}} {name}")

    def require(self, condition: object, reason: str = "these choices do not go together") -> None:
        if not condition:
            raise InvalidGraph(reason)

    def signature(self, op: str) -> Signature:
        """The build's own schema for a com.microsoft operator."""
        self.require((CONTRIB, op) in self.build.signatures, f"this build has no {op}")
        return self.build.signatures[CONTRIB, op]

    def data(self, *shape: int, dtype: int | None = None, span: Span = (-2, 2)) -> Value:
        """The pattern's main input. Twists change its rank and sizes, so derive the rest from its `shape`.

        When patterns are chained, it is a value of the previous one.
        """
        if self._incoming:
            incoming, self._incoming = self._incoming, None
            self.require(incoming.dtype == (dtype or self.dtype), "the patterns do not fit together")
            self.require(span[0] < 0 or incoming.dtype not in FLOATS, "the next pattern needs positive values")
            return incoming
        ranks = (len(shape), *(rank for rank in range(6) if rank != len(shape)))
        rank = self.knob("rank", Knob("rank", ranks, "rank", "the input has rank {}"))
        sizes = ((2, 1, 2, 3, 2)[: max(rank - len(shape), 0)] + shape)[-rank:] if rank else ()
        empty = self.knob("empty", Knob("empty", (None, *range(-rank, 0)), "zero size", "the input's axis {} is empty"))
        chosen = [
            0 if at == empty else self._size(f"axis {at}", size, f"the input's axis {at} has size {{}}")
            for at, size in enumerate(sizes, -rank)
        ]
        value = self.input("x", *chosen, dtype=dtype, span=span)
        self.first_input = self.first_input or value
        return value

    def input(self, name: str, *shape: int, dtype: int | None = None, span: Span = (-2, 2)) -> Value:
        return self._leaf(Leaf(self._prefix + name, dtype or self.dtype, shape, "input", span=span))

    def weight(self, name: str, *shape: int, dtype: int | None = None, span: Span = (-1, 1)) -> Value:
        return self._leaf(self._shared(Leaf(self._prefix + name, dtype or self.dtype, shape, "initializer", span=span)))

    def constant(
        self, name: str, values: Any, dtype: int | None = None, *, form: str = "initializer", later: Sequence[Any] = ()
    ) -> Value:
        """A leaf whose exact values matter. With `form="input"` it is fed, and `later` has one value per later run."""
        return self._exact(self._prefix + name, values, dtype or self.dtype, form, later)

    def scalar(self, value: float, dtype: int | None = None) -> Value:
        """Equal scalars are one initializer, across chained patterns too, as in an exported model."""
        dtype = dtype or self.dtype
        self.require(dtype in FLOATS or value == int(value), "an integer type cannot hold this constant")
        name = f"c{value:g}_{dtype}"
        # Other values may begin with the same six digits.
        if name in self._leaves and self._leaves[name].values != (np.asarray(value).astype(numpy_dtype(dtype)).item(),):
            name = f"c{value:.17e}_{dtype}"
        return self._exact(name, value, dtype, "initializer", ())

    def declare(self, value: Value, *shape: int | str | None) -> Value:
        """Show symbolic or unknown sizes for a graph input."""
        self.require(len(shape) == len(value.shape))
        if value.name in self._leaves:
            self._leaves[value.name] = self._leaves[value.name]._replace(declared=shape)
        return value

    def op(self, op: str, *inputs: Value | None, **arguments: Any) -> Value:
        """A node with one output. An argument that is an input at this opset, such as `axes`, becomes a constant."""
        return self.multi(op, *inputs, outputs=(True,), **arguments)[0]

    def contrib(self, op: str, *inputs: Value | None, **arguments: Any) -> Value:
        return self.op(op, *inputs, domain=CONTRIB, **arguments)

    def multi(
        self,
        op: str,
        *inputs: Value | None,
        outputs: Sequence[bool],
        name: str = "",
        domain: str = "",
        **arguments: Any,
    ) -> list[Value]:
        """A node with several outputs; returns those that are present. Absent inputs at the end are cut off."""
        if domain == CONTRIB:
            self.signature(op)
        stem = self._prefix + (name or op)
        self._counts[stem] += 1
        name = stem + (str(self._counts[stem]) if self._counts[stem] > 1 else "")
        names = [value.name if value else "" for value in inputs]
        while names and not names[-1]:
            names.pop()
        results = tuple((f"{name}_{slot}" if slot else name) if used else "" for slot, used in enumerate(outputs))
        node, leaves = make_node(self.opset, name, op, *names, domain=domain, outputs=results, **arguments)
        for leaf in leaves:
            self._leaf(leaf)
        types = node.infer(self.opset, self._types)
        self._types.update(types)
        self._nodes.append(node)
        return [Value(result, tensor.dtype, tensor.dims) for result, tensor in types.items()]

    def adopt(self, leaves: Sequence[Leaf], nodes: Sequence[Node]) -> dict[str, Value]:
        """Take a graph as it stands, and return its values by name."""
        self.require(not self._prefix, "a ready-made graph cannot follow another pattern")
        for leaf in leaves:
            self._leaf(leaf)
        for node in nodes:
            self._types.update(node.infer(self.opset, self._types))
            self._nodes.append(node)
        return {name: Value(name, tensor.dtype, tensor.dims) for name, tensor in self._types.items()}

    def configure(self, **changes: Mapping[str, str]) -> None:
        """Add to the session's `config`, `cuda_options`, `environment` or `free_dimensions`."""
        merged: dict[str, Any] = {key: {**getattr(self._settings, key), **more} for key, more in changes.items()}
        self._settings = replace(self._settings, **merged)

    def carry(self, output: Value, into: Value, *, shared: bool) -> None:
        self._settings = replace(
            self._settings, carries=(*self._settings.carries, Carry(into.name, output.name, shared))
        )

    def continue_from(self, value: Value, *, sharing: bool = False) -> None:
        """Make `value` the main input of the next pattern, whose names get a prefix.

        With `sharing`, that pattern takes over each weight and constant of the first that equals its own.
        """
        self._sharing = sharing
        self._prefix += "next."
        self._incoming = value

    def finish(self, outputs: Sequence[Value]) -> Graph:
        self.require(self._incoming is None, "the next pattern has no main input")
        names = tuple(value.name for value in outputs)
        return Graph(self.opset, self._leaves, tuple(self._nodes), names, self._settings, self.runs).pruned()

    def _size(self, name: str, default: int, says: str) -> int:
        # Where sizes coincide, an optimizer that mistakes one axis for another gets past every shape check.
        default = self.knob("every size", Knob("size", (None, 1, 2, 2, 3, 3, 4), "", "every size is {}")) or default
        return int(self.knob(name, Knob("size", (default, *(size for size in _SIZES if size != default)), "", says)))

    def _exact(self, name: str, values: Any, dtype: int, form: str, later: Sequence[Any]) -> Value:
        first, *rest = (np.asarray(each).astype(numpy_dtype(dtype)) for each in (values, *later))
        later_values = tuple(tuple(each.ravel().tolist()) for each in rest)
        exact = tuple(first.ravel().tolist())
        leaf = Leaf(name, dtype, first.shape, form, exact, later=later_values, pinned=form == "input")
        return self._leaf(self._shared(leaf))

    def _shared(self, leaf: Leaf) -> Leaf:
        first = leaf._replace(name=leaf.name.removeprefix(self._prefix))
        return first if self._sharing and self._leaves.get(first.name) == first else leaf

    def _leaf(self, leaf: Leaf) -> Value:
        self._leaves[leaf.name] = leaf
        self._types[leaf.name] = leaf.type
        return Value(leaf.name, leaf.dtype, leaf.shape)


def _says(name: str, default: object) -> str:
    return name if default is False else f"{name} {{}}" if name.endswith(" on") else f"{name} is {{}}"
