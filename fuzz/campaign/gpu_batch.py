"""Runs many cases in one GPU session, since sessions are what a GPU's time goes on."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import onnx

from ortfuzz.fuzz.harness.harness import ERRORS, Harness
from ortfuzz.generators.attention_backends import ATTENTION_OPERATORS
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.dtypes import STRING
from ortfuzz.generators.editing import rename
from ortfuzz.generators.protos import all_graphs, all_nodes, copy_of, opsets
from ortfuzz.generators.signature import schema
from ortfuzz.oracles.declarations import is_unsupported
from ortfuzz.oracles.outcome import Outcome, Status, Target

BATCH_CASES = 128
MAX_MEMBERS, _FEWEST_TO_HALVE = 32, 4

# An operator, which of its inputs and outputs are present, and its attribute names.
Form = tuple[str, tuple[bool, ...], tuple[bool, ...], tuple[str, ...]]


def can_share_a_session(case: Case) -> bool:
    """Settings other than a backend's, such as steps, would apply to every member.

    ORT cannot take a string or a sequence in the same run in which another member returns bfloat16.
    """
    unbindable = any(value.type.tensor_type.elem_type in (0, STRING) for value in case.model.graph.input)
    return case.settings == _backend(case) and not (case.model.functions or unbindable)


def _backend(case: Case) -> Settings:
    return Settings(cuda_options=case.settings.cuda_options, environment=case.settings.environment)


def _groups(cases: Sequence[Case]) -> list[list[int]]:
    """The cases that can be in one session. Those without attention go with any backend."""
    groups: dict[int, dict[str, list[int]]] = {}
    common = _common_opsets(cases)
    for index, case in sorted(enumerate(cases), key=lambda each: not _minds_its_backend(each[1])):
        by_backend = groups.setdefault(common[index], {})
        own = repr(case.settings)
        backend = own if _minds_its_backend(case) else next(iter(by_backend), own)
        by_backend.setdefault(backend, []).append(index)
    return [group for by_backend in groups.values() for group in by_backend.values()]


def _common_opsets(cases: Sequence[Case]) -> list[int]:
    """For each case an opset at which its nodes mean the same, such that there are as few as possible."""
    own = [opsets(case.model).get("", 0) for case in cases]

    def last(case: Case, opset: int) -> int:
        ops = {node.op_type for node in all_nodes(case.model) if not node.domain}
        while opset < max(own) and all(_since(op, opset + 1) == _since(op, opset) for op in ops):
            opset += 1
        return opset

    chosen, point = own.copy(), -1
    for end, index in sorted((last(case, own[index]), index) for index, case in enumerate(cases)):
        chosen[index] = point = point if own[index] <= point else end
    return chosen


def _since(op: str, opset: int) -> int:
    """One that only ORT has may end with any opset."""
    found = schema(op, "", opset)
    return found.since_version if found else opset


def _minds_its_backend(case: Case) -> bool:
    return case.settings != Settings() or any(node.op_type in ATTENTION_OPERATORS for node in all_nodes(case.model))


def merged(cases: Sequence[Case]) -> Case:
    """One model that holds all the graphs side by side. They get the highest opset, and the first one's settings."""
    model, feeds = onnx.ModelProto(ir_version=max(case.model.ir_version for case in cases)), {}
    versions: dict[str, int] = {}
    for member, case in enumerate(cases):
        graph = copy_of(case.model).graph
        graphs = list(all_graphs(graph))
        names = {name for each in graphs for node in each.node for name in (*node.input, *node.output) if name}
        names.update(value.name for each in graphs for value in (*each.input, *each.output))
        names.update(tensor.name for each in graphs for tensor in each.initializer)
        rename(graph, {name: f"m{member}/{name}" for name in names})
        for number, node in enumerate(node for each in graphs for node in each.node):
            node.name = f"m{member}/node{number}"
        model.graph.MergeFrom(graph)
        feeds.update({f"m{member}/{name}": array for name, array in (case.feeds or {}).items()})
        versions.update({domain: max(n, versions.get(domain, 0)) for domain, n in opsets(case.model).items()})
    model.opset_import.extend(onnx.OperatorSetIdProto(domain=domain, version=n) for domain, n in versions.items())
    return Case(model, feeds, cases[0].settings)


def _form(node: onnx.NodeProto) -> Form:
    return (
        node.op_type,
        tuple(map(bool, node.input)),
        tuple(map(bool, node.output)),
        tuple(each.name for each in node.attribute),
    )


def run_together(
    harness: Harness, cases: Sequence[Case], target: Target, declined: set[Form] | None = None
) -> list[Outcome | None]:
    """An outcome for each case, or None for one that has to be examined alone.

    `declined` gathers the forms of node that CUDA says it does not support. Cases with one stay out of later batches.
    """
    results: list[Outcome | None] = [None] * len(cases)
    failures = Counter[bytes]()
    declined = set() if declined is None else declined
    pending = [group[at : at + MAX_MEMBERS] for group in _groups(cases) for at in range(0, len(group), MAX_MEMBERS)]
    while pending:
        members = [index for index in pending.pop() if declined.isdisjoint(map(_form, cases[index].model.graph.node))]
        if not members:
            continue
        together = merged([cases[index] for index in members])
        lost, outcome = harness.workers_lost, harness.session(together, target, severity=ERRORS)
        # An error usually names its node, and then one member leaves. One that sticks to the device surfaces late.
        named = harness.workers_lost == lost and re.search(r"\bm(\d+)/node\d+", outcome.message)
        if outcome.status is Status.OK and outcome.outputs is not None:
            for member, index in enumerate(members):
                own = f"m{member}/"
                outputs = {name.removeprefix(own): v for name, v in outcome.outputs.items() if name.startswith(own)}
                own_lines = [line for line in outcome.log.splitlines() if f"Node={own}" in line]
                results[index] = replace(outcome, outputs=outputs, log="\n".join(own_lines))
        elif named:
            if is_unsupported(outcome.message):
                declined.update(_form(node) for node in together.model.graph.node if node.name == named[0])
            # A model that fails on two sets of inputs leaves with all of them.
            failures[cases[members.pop(int(named[1]))].serialized] += 1
            pending.append([index for index in members if failures[cases[index].serialized] < 2])
        elif harness.workers_lost == lost and len(members) > _FEWEST_TO_HALVE:
            pending += [members[: len(members) // 2], members[len(members) // 2 :]]
    return results
