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
from ortfuzz.generators.signature import attribute_values
from ortfuzz.oracles.finding import Finding

_MOST_CONDITIONS = 2
_TRIES, _TRIES_IF_SLOW = 40, 3
_TYPES = {dtype_name(each) for each in onnx.helper.get_all_tensor_dtypes()}


class Conditions(NamedTuple):
    """`words` are for the title. `neighbour` is a condition, and the case that lacks it and passes."""

    words: tuple[str, ...]
    neighbour: tuple[str, Case] | None = None


def conditions(examiner: Examiner, case: Case, finding: Finding, departures: Sequence[str] = ()) -> Conditions:
    """How a graph departs from an optimizer's pattern says more than a change to it can, so that comes first."""
    departures = departures if finding.symptom.optimized else ()
    remaining = still_there(departures, case)
    if len(case.model.graph.node) > MAX_NODES:
        return Conditions(remaining[-_MOST_CONDITIONS:])
    passes, around = passing(examiner, case, finding, finite=False), Neighbourhood(case, examiner.runtime.capabilities)
    tries = iter(range(_TRIES_IF_SLOW if is_slow(examiner, finding) else _TRIES))

    def passed(kinds: list[Iterator[Neighbour]]) -> Iterator[tuple[str, Case]]:
        for kind in kinds:
            made = ((each.condition, each.make()) for each, _ in zip(kind, tries, strict=False))
            yield from itertools.islice((each for each in made if passes(each[1])), 1)

    telling = [*itertools.islice(passed(around.telling()), _MOST_CONDITIONS)]
    vague = [] if telling else [*itertools.islice(passed(around.vague()), 1)]
    odd = [*itertools.islice(around.oddities(finding.symptom.message), 1)]
    tested, guessed = [each for each, _ in telling] or odd, [each for each, _ in vague]
    if finding.operator and len(telling) == 1 and tested[0].split()[-1] in _TYPES:
        # A type only chooses the kernel. Its fault may take a size as well.
        tested += [each for each, _ in itertools.islice(passed([around.sizes()]), 1)]
    if remaining and not finding.operator:
        # What the reducer has changed beyond recognition may be the cause.
        words = [*remaining, *(tested or guessed)[: len(remaining) < len(departures)]]
    else:
        words = tested or [*remaining] or _about_attributes(still_there(finding.twists, case), case) or guessed
    # A pattern's own variants come first, and the twists that were added to them last.
    return Conditions(tuple(words[-_MOST_CONDITIONS:]), next(iter(telling or vague), None))


def _about_attributes(twists: Sequence[str], case: Case) -> list[str]:
    """Those that name an attribute which the reduced case has, with the value that it has now."""
    attributes = [each for node in all_nodes(case.model) for each in attribute_values(node).items()]

    def holds(twist: str) -> bool:
        said = twist.partition(" is ")[2]
        return any(name in twist.split() and said in ("", "set", str(value)) for name, value in attributes)

    return list(filter(holds, twists))


def still_there(twists: Sequence[str], case: Case) -> tuple[str, ...]:
    """Without those that name an operator, type, shape, opset or construct which the reduced case no longer has."""
    nodes = list(all_nodes(case.model))
    operators = {node.op_type for node in nodes}
    tensors = case_types(case).types.values()
    types, shapes = {dtype_name(each.dtype) for each in tensors if each.dtype}, {str([*e.dims]) for e in tensors}
    has = {
        "subgraph": len(nodes) > len(case.model.graph.node),
        "function": bool(case.model.functions),
        **dict.fromkeys(
            ("also a graph output", "graph output too"),
            any(value.name in node.input for value in case.model.graph.output for node in nodes),
        ),
    }

    def holds(twist: str) -> bool:
        words = set(re.findall(r"\w+", twist))
        opset = re.search(r"opset is (\d+)", twist)
        return (
            all(word in operators for word in words if len(word) > 2 and onnx.defs.has(word))
            and words & _TYPES <= types
            and {*re.findall(r"has shape (\[.*?\])", twist)} <= shapes
            and (not opset or int(opset[1]) == opsets(case.model).get(""))
            and all(there for thing, there in has.items() if thing in twist)
        )

    return tuple(filter(holds, twists))
