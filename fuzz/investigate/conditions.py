"""What it takes for a reduced case to fail, in words: that which its nearest passing neighbour lacks."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.neighbours import Neighbour, Neighbourhood
from ortfuzz.fuzz.investigate.trigger import MAX_NODES, is_slow, passing
from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import all_nodes, opsets
from ortfuzz.oracles.finding import Finding

_MOST_CONDITIONS = 2
_TRIES, _TRIES_IF_SLOW = 40, 3
_TYPES = {dtype_name(each) for each in onnx.helper.get_all_tensor_dtypes()}


class Conditions(NamedTuple):
    """`words` are for the title. `neighbour` is a condition, and the case that lacks it and passes."""

    words: tuple[str, ...]
    neighbour: tuple[str, Case] | None = None


def conditions(examiner: Examiner, case: Case, finding: Finding) -> Conditions:
    """How a graph departs from what an optimizer expects says more than a change to it can, so twists come first."""
    twists = still_there(finding.twists, case)
    first = twists if finding.symptom.optimized else ()
    if len(case.model.graph.node) > MAX_NODES:
        return Conditions(first)
    passes, around = passing(examiner, case, finding, finite=False), Neighbourhood(case, examiner.runtime.capabilities)
    tries = iter(range(_TRIES_IF_SLOW if is_slow(examiner, finding) else _TRIES))

    def passed(kinds: list[Iterator[Neighbour]]) -> Iterator[tuple[str, Case]]:
        for kind in kinds:
            made = ((each.condition, each.make()) for each, _ in zip(kind, tries, strict=False))
            yield from itertools.islice((each for each in made if passes(each[1])), 1)

    telling = [*itertools.islice(passed(around.telling()), _MOST_CONDITIONS)]
    vague = [] if telling else [*itertools.islice(passed(around.vague()), 1)]
    # The reducer empties nothing, and what is empty may have no valid neighbour.
    empty = [each.condition for each in itertools.islice(around.empty(), 1)]
    words = first or [each for each, _ in telling] or empty or _about_attributes(twists, case)
    return Conditions(tuple(words or [each for each, _ in vague]), next(iter(telling or vague), None))


def _about_attributes(twists: Sequence[str], case: Case) -> list[str]:
    """The reducer changes sizes and values, and leaves alone the attributes that it keeps."""
    names = {attribute.name for node in all_nodes(case.model) for attribute in node.attribute}
    return [twist for twist in twists if not names.isdisjoint(re.findall(r"\w+", twist))]


def still_there(twists: Sequence[str], case: Case) -> tuple[str, ...]:
    """Without those that name an operator, a type, an opset or a construct which the reduced case no longer has."""
    nodes = list(all_nodes(case.model))
    operators = {node.op_type for node in nodes}
    types = {dtype_name(each.dtype) for each in case_types(case).types.values() if each.dtype}
    has = {
        "subgraph": len(nodes) > len(case.model.graph.node),
        "function": bool(case.model.functions),
        "graph output": any(value.name in node.input for value in case.model.graph.output for node in nodes),
    }

    def holds(twist: str) -> bool:
        words = set(re.findall(r"\w+", twist))
        opset = re.search(r"opset is (\d+)", twist)
        return (
            all(word in operators for word in words if len(word) > 2 and onnx.defs.has(word))
            and words & _TYPES <= types
            and (not opset or int(opset[1]) == opsets(case.model).get(""))
            and all(there for thing, there in has.items() if thing in twist)
        )

    return tuple(filter(holds, twists))
