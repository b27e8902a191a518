"""The immutable graph that patterns build and twists edit. It holds no random data until it becomes a case."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from onnx import helper

from ortfuzz.generators.case import InvalidGraph, Settings
from ortfuzz.generators.dtypes import INT64
from ortfuzz.generators.inference import Call, infer
from ortfuzz.generators.signature import Signature, standard_signature
from ortfuzz.generators.tensor_type import MAX_TRACKED_ELEMENTS, Shape, TensorType

DOMAIN_VERSIONS = {"com.microsoft": 1, "ai.onnx.ml": 4}
FORMS = ("input", "initializer", "constant", "overridable")


class Leaf(NamedTuple):
    """A value that no node computes, in one of `FORMS`.

    It holds `values` if they are given, and else random ones within `span`. `declared` is the shape that a graph
    input shows, with names or None for sizes. `later` holds its values in later runs. No twist
    changes the values of a `pinned` leaf, such as a mask or a length.
    """

    name: str
    dtype: int
    shape: Shape
    form: str
    values: tuple[Any, ...] | None = None
    span: tuple[float, float] = (-2, 2)
    declared: tuple[int | str | None, ...] | None = None
    later: tuple[tuple[Any, ...], ...] = ()
    pinned: bool = False

    @property
    def type(self) -> TensorType:
        tracked = self.values is not None and len(self.values) <= MAX_TRACKED_ELEMENTS
        return TensorType(self.dtype, self.shape, self.values if tracked else None)


class Node(NamedTuple):
    """`name` stays the same under twists, which use it to say where they apply."""

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: tuple[tuple[str, Any], ...] = ()
    domain: str = ""

    def attribute(self, name: str, default: Any = None) -> Any:
        return dict(self.attributes).get(name, default)

    def with_attribute(self, name: str, value: Any) -> Node:
        """None removes the attribute."""
        attributes = {**dict(self.attributes), name: value}
        return self._replace(attributes=tuple(sorted(item for item in attributes.items() if item[1] is not None)))

    def with_input(self, slot: int, name: str) -> Node:
        inputs = [*self.inputs, *[""] * (slot + 1 - len(self.inputs))]
        inputs[slot] = name
        return self._replace(inputs=tuple(inputs))

    def call(self, opset: int, types: Mapping[str, TensorType]) -> Call:
        try:
            inputs = tuple([types[name] if name else None for name in self.inputs])
        except KeyError as error:
            raise InvalidGraph(f"{self.name} reads {error}, which nothing before it produces") from None
        attributes = tuple([serialized_attribute(name, value, repr(value)) for name, value in self.attributes])
        version = DOMAIN_VERSIONS.get(self.domain, opset)
        return Call(self.op, self.domain, version, attributes, inputs, tuple(map(bool, self.outputs)))

    def infer(self, opset: int, types: Mapping[str, TensorType]) -> dict[str, TensorType]:
        inferred = dict(zip(self.outputs, infer(self.call(opset, types)), strict=True))
        inferred.pop("", None)
        if any(tensor is None or tensor.shape is None for tensor in inferred.values()):
            raise InvalidGraph(f"the rank of an output of {self.name} is unknown")
        return inferred  # type: ignore[return-value]


@lru_cache(maxsize=4096)
def serialized_attribute(name: str, value: Any, _spelling: str) -> bytes:
    """`_spelling` keeps 1 and 1.0 apart in the cache. Bytes are taken as an attribute serialized already."""
    return value if isinstance(value, bytes) else helper.make_attribute(name, value).SerializeToString()


class Nesting(NamedTuple):
    """What wraps a graph's nodes: an `If`, a `Loop` or a `function`. The flags are those of a subgraph."""

    construct: str
    holds_weights: bool = True
    constant_condition: bool = False


@dataclass(frozen=True, eq=False)
class Graph:
    """With `annotated`, every value's shape is declared.

    The model's nodes have no names, unless `node_names` is a format for them.
    """

    opset: int
    leaves: Mapping[str, Leaf]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    settings: Settings = field(default_factory=Settings)
    runs: int = 1
    nest: Nesting | None = None
    annotated: bool = False
    node_names: str = ""

    @cached_property
    def types(self) -> dict[str, TensorType]:
        """The type of every value. Raises InvalidGraph if a node breaks a rule."""
        types = {name: leaf.type for name, leaf in self.leaves.items()}
        for node in self.nodes:
            outputs = node.infer(self.opset, types)
            if not outputs.keys().isdisjoint(types):
                raise InvalidGraph(f"an output name of {node.name} is taken")
            types.update(outputs)
        return types

    @cached_property
    def consumers(self) -> dict[str, list[tuple[Node, int]]]:
        """The nodes that read each value, with the slot."""
        found: dict[str, list[tuple[Node, int]]] = {}
        for node, slot, name in self.edges():
            found.setdefault(name, []).append((node, slot))
        return found

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    @property
    def has_ort_only_node(self) -> bool:
        """Whether a node in the default domain has no schema in onnx, whose checker then refuses the model."""
        return any(not node.domain and not self.schema(node) for node in self.nodes)

    def edges(self) -> Iterator[tuple[Node, int, str]]:
        return ((node, slot, name) for node in self.nodes for slot, name in enumerate(node.inputs) if name)

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def schema(self, node: Node) -> Signature | None:
        """onnx's schema for a node, or None for one of ORT's own operators."""
        return standard_signature(node.op, node.domain, DOMAIN_VERSIONS.get(node.domain, self.opset))

    def slot_name(self, node: Node, slot: int) -> str:
        found = self.schema(node)
        return found.inputs[min(slot, len(found.inputs) - 1)] if found else f"input {slot}"

    def role(self, name: str) -> str:
        """Words for a value, for titles."""
        if name in self.producers:
            return f"the result of {self.producers[name].op}"
        node, slot = self.consumers[name][0]
        return f"{node.op}'s {self.slot_name(node, slot) if self.schema(node) else name}"

    def twin_leaf(self, like: str, name: str) -> Leaf:
        """A new leaf with the type of an existing value."""
        tensor = self.types[like]
        return self.leaves.get(like, Leaf(name, tensor.dtype, tensor.dims, "input", span=(0.5, 2)))._replace(name=name)

    def with_leaves(self, *leaves: Leaf) -> Graph:
        return replace(self, leaves={**self.leaves, **{leaf.name: leaf for leaf in leaves}})

    def with_outputs(self, *names: str) -> Graph:
        return replace(self, outputs=(*self.outputs, *names))

    def replacing(self, old: Node, *new: Node) -> Graph:
        at = self.nodes.index(old)
        return replace(self, nodes=(*self.nodes[:at], *new, *self.nodes[at + 1 :]))

    def pruned(self) -> Graph:
        """Without the leaves that nothing reads."""
        unused = self.leaves.keys() - {name for node in self.nodes for name in node.inputs}
        return replace(self, leaves={k: v for k, v in self.leaves.items() if k not in unused}) if unused else self


def make_node(
    opset: int, name: str, op: str, *inputs: str, domain: str = "", outputs: tuple[str, ...] = (), **arguments: Any
) -> tuple[Node, list[Leaf]]:
    """A node, and the int64 constants for those `arguments` that are inputs and not attributes at this opset."""
    found = standard_signature(op, domain, DOMAIN_VERSIONS.get(domain, opset))
    slots = {formal: slot for slot, formal in enumerate(found.inputs)} if found else {}
    node, leaves = Node(name, op, inputs, outputs or (name,), (), domain), []
    for key, given in arguments.items():
        value = tuple(given) if isinstance(given, list | range) else given
        if value is not None and key in slots:
            shape, values = ((len(value),), value) if isinstance(value, tuple) else ((), (value,))
            leaves.append(Leaf(f"{name}_{key}", INT64, shape, "initializer", values))
            node = node.with_input(slots[key], leaves[-1].name)
        else:
            node = node.with_attribute(key, value)
    return node, leaves
