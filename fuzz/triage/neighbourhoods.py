"""Small parts of a large graph: one around each node that differs from all others in its surroundings."""

from array import array
from collections import Counter
from collections.abc import Iterator

import onnx

from ortfuzz.generators.protos import reads

_UPSTREAM_HOPS = 3
_MAX_NODES = 24
_MAX_READERS = 3


class Neighbourhoods:
    """Everything here takes time linear in the number of edges."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        producer = {name: index for index, node in enumerate(graph.node) for name in node.output}
        leaves = {value.name: hash(value.type.SerializeToString()) for value in graph.input}
        leaves.update(
            {each.name: hash((each.data_type, *each.dims, each.name in leaves)) for each in graph.initializer}
        )
        outputs, weights = {value.name for value in graph.output}, {each.name for each in graph.initializer}
        self._sources: list[tuple[int, ...]] = []
        self._readers: dict[int, list[int]] = {}
        self._weight_readers: dict[str, list[int]] = {}
        colours = array("q")
        for index, node in enumerate(graph.node):
            names = reads(node)
            for name in weights.intersection(names):
                if len(sharers := self._weight_readers.setdefault(name, [])) < _MAX_READERS:
                    sharers.append(index)
            self._sources.append(tuple([producer[name] for name in names if name in producer]))
            attributes = [
                each.SerializeToString() if each.type < 4 or each.ints else each.name for each in node.attribute
            ]
            slots = [leaves.get(name, bool(name)) for name in node.input], [name in outputs for name in node.output]
            colours.append(hash((node.op_type, node.domain, *attributes, *slots[0], None, *slots[1])))
            for source in self._sources[-1]:
                readers = self._readers.setdefault(source, [])
                # Of a thousand readers that are all alike, a few stand for the rest.
                if len(readers) < _MAX_READERS or (
                    len(readers) < 4 * _MAX_READERS and colours[index] not in {colours[each] for each in readers}
                ):
                    readers.append(index)
        for _ in range(_UPSTREAM_HOPS):
            colours = array(
                "q",
                [hash((colours[at], *[colours[each] for each in sources])) for at, sources in enumerate(self._sources)],
            )
        counts, first = Counter(colours), dict[int, int]()
        for index, colour in enumerate(colours):
            first.setdefault(colour, index)
        self._graph = graph
        self._anchors = [first[colour] for colour in sorted(first, key=counts.__getitem__)]

    def parts(self, favoured: frozenset[str] = frozenset()) -> Iterator[list[int]]:
        """Node indices, in graph order. Parts around `favoured` operators come first, and then the rarest."""
        seen: set[frozenset[int]] = set()
        for anchor in sorted(self._anchors, key=lambda index: self._graph.node[index].op_type not in favoured):
            part = self._around(anchor)
            if part not in seen:
                seen.add(part)
                yield sorted(part)

    def _around(self, anchor: int) -> frozenset[int]:
        """Matchers mostly look upstream from their anchor, so the part grows that way first."""
        part, frontier = {anchor: None}, [anchor]
        while frontier and len(part) < _MAX_NODES - _MAX_READERS:
            frontier = list(
                dict.fromkeys(source for index in frontier for source in self._sources[index] if source not in part)
            )
            part.update(dict.fromkeys(frontier[: _MAX_NODES - _MAX_READERS - len(part)]))
        # A shared constant ties together nodes that are far apart.
        sharers = [
            each
            for index in part
            for name in self._graph.node[index].input
            for each in self._weight_readers.get(name, ())
        ]
        return frozenset([*part, *self._readers.get(anchor, ())[:_MAX_READERS], *sharers])
