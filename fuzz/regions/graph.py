"""Cuts a model's main graph into regions, at the values that a session shows."""

from collections.abc import Collection, Container, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import onnx

from ortfuzz.fuzz import external_data
from ortfuzz.fuzz.reduce.node_passes import constant_values
from ortfuzz.fuzz.reduce.surgery import Cutter
from ortfuzz.fuzz.reduce.values import Values
from ortfuzz.generators.case import Case
from ortfuzz.generators.protos import reads
from ortfuzz.generators.value import Array, Feeds, tensors_of


class Region(NamedTuple):
    """`nodes` are positions in the graph, in order, and the last writes `outputs`. `inputs` leave out the weights."""

    nodes: tuple[int, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Graph:
    """A Constant node's tensor counts as a weight."""

    def __init__(self, case: Case) -> None:
        graph = case.model.graph
        self.case, self.nodes, self.outputs = case, list(graph.node), [value.name for value in graph.output]
        self.reads = [list(dict.fromkeys(reads(node))) for node in self.nodes]
        self.producers = {name: at for at, node in enumerate(self.nodes) for name in node.output if name}
        self.weights = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in (case.feeds or ())}
        self.weights |= {node.output[0]: node.attribute[0].t for node in self.nodes if _holds_a_tensor(node)}
        self._folder = case.path.parent if case.path else Path()

    def weight(self, name: str) -> Array:
        return external_data.array_of(self.weights[name], self._folder)

    def embed(self, model: onnx.ModelProto) -> None:
        """Bring the external data of a part of this graph into it."""
        for tensor in external_data.external_tensors(model) if self.case.path else ():
            external_data.embed(tensor, external_data.content(tensor, external_data.file_of(tensor, self._folder)))

    def regions(self, shown: Container[str]) -> Iterator[Region]:
        """One for each node that writes a shown value, back to the nearest others. `shown` may shrink meanwhile."""
        for at, node in enumerate(self.nodes):
            if outputs := tuple(name for name in node.output if name in shown and name not in self.weights):
                yield self.region([at], shown, outputs)

    def region(self, seeds: Iterable[int], shown: Container[str], outputs: tuple[str, ...] = ()) -> Region:
        nodes, inputs = set(seeds), dict[str, None]()
        waiting = sorted(nodes)
        while waiting:
            for name in (name for name in self.reads[waiting.pop()] if name not in self.weights):
                producer = self.producers.get(name)
                if producer is None or name in shown:
                    inputs[name] = None
                elif producer not in nodes:
                    nodes.add(producer)
                    waiting.append(producer)
        return Region(
            tuple(sorted(nodes)), tuple(name for name in inputs if self.producers.get(name) not in nodes), outputs
        )

    def alone(self, region: Region, values: Feeds, hops: int) -> Case:
        """A case of the region and its neighbours within `hops`, fed with `values`. Raises InvalidGraph.

        What is constant in the whole model stays so, since optimizers and kernels look for that.
        """
        nodes = set(region.nodes)
        for _ in range(hops):
            nodes |= {other for at in nodes for other in self._neighbours(at)}
        wider = self.region(nodes, values.keys() - self._constants)
        literals = {self.producers[name] for at in wider.nodes for name in self.reads[at] if self._is_literal(name)}
        real = {name: array.copy() for name, array in tensors_of({name: values[name] for name in wider.inputs}).items()}
        exposed: Collection[str] = () if hops else region.outputs
        case = Cutter(self.case, Values({}, {**tensors_of(values), **real}))
        cut = case.keep(sorted({*wider.nodes, *literals}), exposed=exposed)
        self.embed(cut.model)
        return cut

    def main_node(self, region: Region) -> onnx.NodeProto:
        """Its last, other than those that only quantize."""
        return self.nodes[max(region.nodes, key=lambda at: (not self.nodes[at].op_type.endswith("uantizeLinear"), at))]

    def _is_literal(self, name: str) -> bool:
        return name in self.weights and name in self.producers

    def _neighbours(self, at: int) -> list[int]:
        readers = [other for name in self.nodes[at].output for other in self._readers.get(name, ())]
        return [*readers, *(self.producers[name] for name in self.reads[at] if name in self.producers)]

    @cached_property
    def _readers(self) -> dict[str, list[int]]:
        readers: dict[str, list[int]] = {}
        for at, names in enumerate(self.reads):
            for name in (name for name in names if name not in self._constants):
                readers.setdefault(name, []).append(at)
        return readers

    @cached_property
    def _constants(self) -> set[str]:
        return constant_values(self.case.model.graph) | self.weights.keys()


def _holds_a_tensor(node: onnx.NodeProto) -> bool:
    return (
        node.op_type == "Constant" and len(node.attribute) == len(node.output) == 1 and node.attribute[0].HasField("t")
    )
