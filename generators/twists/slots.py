"""Twists on optional inputs and outputs: left out, named "", or added."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.dtypes import BOOL, FLOAT, INT64
from ortfuzz.generators.graph import Graph, Leaf, Node
from ortfuzz.generators.signature import Slot
from ortfuzz.generators.twists import Site, Twisted, TwistKind


def _optional(formals: Sequence[Slot]) -> list[int]:
    return [slot for slot, formal in enumerate(formals) if formal.option == "Optional"]


def _operand(graph: Graph, node: Node, slot: int) -> Leaf | None:
    """A fitting value for an optional input, going by the name that its schema gives it."""
    name, formal = f"{node.name}_in{slot}", graph.slot_name(node, slot)
    data, result = graph.types[node.inputs[0]], graph.types[node.outputs[0]]
    listed = graph.types[node.inputs[1]].size if len(node.inputs) > 1 and node.inputs[1] else 1
    match formal:
        case "B" | "C" | "bias" if result.static:
            return Leaf(name, result.dtype, result.dims[1:2] if node.op == "Conv" else result.dims[-1:], "initializer")
        case "min" | "max" | "constant_value":
            return Leaf(name, data.dtype, (), "initializer", (0 if formal == "min" else 1,))
        case "ratio":
            return Leaf(name, FLOAT, (), "initializer", (0.25,))
        case "training_mode":
            return Leaf(name, BOOL, (), "initializer", (False,))
        case "axes":
            count = {"Pad": listed // 2, "Slice": listed}.get(node.op, 1)
            return Leaf(name, INT64, (count,), "initializer", tuple(range(-1, -count - 1, -1)))
        case "steps":
            return Leaf(name, INT64, (listed,), "initializer", (1,) * listed)
    return None


class InputSlot(TwistKind, name="input slot", weight=9):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for node in graph.nodes:
            schema = graph.schema(node)
            if schema is None:
                # The rules that tie the slots of ORT's own operators together are in their patterns.
                signature = build.signatures.get((node.domain, node.op))
                slots = range(len(node.inputs), len(signature.inputs)) if signature else ()
                yield from ((node.name, (slot, "empty")) for slot in slots)
                continue
            for slot in _optional(schema.input_slots):
                if slot >= len(node.inputs) or node.inputs[slot]:
                    yield node.name, (slot, "empty")
                if slot == len(node.inputs) - 1:
                    yield node.name, (slot, "left out")
                if not any(node.inputs[slot : slot + 1]) and _operand(graph, node, slot):
                    yield node.name, (slot, "given")

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node, (slot, state) = graph.node(where), how
        role = f"{node.op}'s {graph.slot_name(node, slot)}"
        if state == "given" and (leaf := _operand(graph, node, slot)):
            twisted = graph.with_leaves(leaf).replacing(node, node.with_input(slot, leaf.name))
            return Twisted(twisted, f"with {graph.slot_name(node, slot)}", f"{role} is given")
        if state == "left out":
            return Twisted(
                graph.replacing(node, node._replace(inputs=node.inputs[:slot])), "absent input", f"{role} is left out"
            )
        return Twisted(graph.replacing(node, node.with_input(slot, "")), "absent input", f'{role} is named ""')


class OutputSlot(TwistKind, name="output slot", weight=5):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for node in graph.nodes:
            schema = graph.schema(node)
            # BatchNormalization's other outputs belong to training, and Attention's to its past.
            if schema and node.op not in ("BatchNormalization", "Attention"):
                for slot in _optional(schema.output_slots):
                    states = ["empty"] if any(node.outputs[slot : slot + 1]) else ["empty", "unused", "a graph output"]
                    yield from ((node.name, (slot, state)) for state in states)

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node, (slot, state) = graph.node(where), how
        outputs = [*node.outputs, *[""] * (slot + 1 - len(node.outputs))]
        old, outputs[slot] = outputs[slot], "" if state == "empty" else f"{where}_{slot}"
        twisted = graph.replacing(node, node._replace(outputs=tuple(outputs)))
        kept = [name for name in graph.outputs if name != old]
        if state == "a graph output":
            kept.append(outputs[slot])
        schema = graph.schema(node)
        assert schema, "only a node with a schema is a site"
        role = f"{node.op}'s output {schema.outputs[slot]}"
        says = f'{role} is named ""' if state == "empty" else f"{role} is {state}"
        return Twisted(replace(twisted, outputs=tuple(kept)), "optional output", says)
