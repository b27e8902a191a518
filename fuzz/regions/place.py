"""Where in a user's model something goes wrong, in the user's own names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from ortfuzz.fuzz.regions.graph import Graph, Region


@dataclass(frozen=True)
class Place:
    """The last of `nodes` writes `output`, and the one at `main` is the last that does more than quantize.

    An unnamed node goes by its first output.

    Errors are relative. `curve` has one for each position in the graph where there was a value to compare.
    """

    nodes: tuple[str, ...]
    operators: tuple[str, ...]
    output: str
    position: int
    error_before: float
    error_after: float
    curve: Mapping[int, float] = field(default_factory=dict)
    main: int = -1

    @classmethod
    def of(cls, graph: Graph, region: Region, errors: Mapping[str, float]) -> Self:
        nodes = [graph.nodes[at] for at in region.nodes]
        names = tuple(node.name or next(filter(None, node.output)) for node in nodes)
        output = max(region.outputs, key=lambda name: errors.get(name, 0))
        before = max((errors.get(name, 0) for name in region.inputs), default=0)
        curve = {graph.producers[name]: errors[name] for name in sorted(errors, key=errors.__getitem__)}
        operators = tuple(node.op_type for node in nodes)
        figures = before, errors.get(output, 0), dict(sorted(curve.items()))
        return cls(names, operators, output, region.nodes[-1], *figures, nodes.index(graph.main_node(region)))

    def summary(self) -> dict[str, Any]:
        """An error is null where the shapes differ, or only one side is finite."""
        errors = {"error_before": self.error_before, "error_after": self.error_after}
        return {
            "node": self.nodes[self.main],
            "operator": self.operators[self.main],
            "output": self.output,
            "nodes": list(self.nodes),
            "operators": list(self.operators),
            **{key: error if math.isfinite(error) else None for key, error in errors.items()},
        }
