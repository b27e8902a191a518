"""Runs many cases in one GPU session, since sessions are what a GPU's time goes on."""

import re
from collections.abc import Sequence
from dataclasses import replace

import onnx

from ortfuzz.fuzz.harness.harness import ERRORS, Harness
from ortfuzz.fuzz.reduce.surgery import rename
from ortfuzz.generators.attention_backends import ATTENTION_OPERATORS
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.dtypes import STRING
from ortfuzz.generators.protos import all_graphs, all_nodes, copy_of, opsets
from ortfuzz.oracles.excuses import is_unsupported
from ortfuzz.oracles.outcome import Outcome, Status, Target

BATCH_CASES = 128
MAX_MEMBERS = 48

# An operator, which of its inputs and outputs are present, and its attribute names.
Form = tuple[str, tuple[bool, ...], tuple[bool, ...], tuple[str, ...]]


def can_share_a_session(case: Case) -> bool:
    """Settings other than a backend's, such as steps, would apply to every member.

    ORT cannot take a string in the same run in which another member returns bfloat16.
    """
    takes_strings = any(value.type.tensor_type.elem_type == STRING for value in case.model.graph.input)
    return case.settings == _backend(case) and not (case.model.functions or takes_strings)


def _backend(case: Case) -> Settings:
    return Settings(cuda_options=case.settings.cuda_options, environment=case.settings.environment)


def _groups(cases: Sequence[Case]) -> list[list[int]]:
    """The cases that can be in one session. Those without attention go with any backend."""
    groups: dict[int, dict[str, list[int]]] = {}
    for index, case in sorted(enumerate(cases), key=lambda each: not _minds_its_backend(each[1])):
        by_backend = groups.setdefault(opsets(case.model)[""], {})
        backend = repr(case.settings)
        by_backend.setdefault(backend if _minds_its_backend(case) else next(iter(by_backend), backend), []).append(
            index
        )
    return [group for by_backend in groups.values() for group in by_backend.values()]


def _minds_its_backend(case: Case) -> bool:
    return case.settings != Settings() or any(node.op_type in ATTENTION_OPERATORS for node in all_nodes(case.model))


def merged(cases: Sequence[Case]) -> Case:
    """One model that holds all the graphs side by side. They must have one opset, and get the first one's settings."""
    model, feeds, versions = onnx.ModelProto(ir_version=max(case.model.ir_version for case in cases)), {}, {}
    for member, case in enumerate(cases):
        graph = copy_of(case.model).graph
        graphs = list(all_graphs(graph))
        names = {name for each in graphs for node in each.node for name in (*node.input, *node.output) if name}
        names.update(value.name for each in graphs for value in each.input)
        rename(graph, {name: f"m{member}/{name}" for name in names})
        for number, node in enumerate(node for each in graphs for node in each.node):
            node.name = f"m{member}/node{number}"
        model.graph.MergeFrom(graph)
        feeds.update({f"m{member}/{name}": array for name, array in (case.feeds or {}).items()})
        versions.update(opsets(case.model))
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
    """An outcome for each case, or None for one that has to be examined alone. A batch that fails is split.

    `declined` gathers the forms of node that CUDA says it does not support. Cases with one stay out of later batches.
    """
    results: list[Outcome | None] = [None] * len(cases)
    declined = set() if declined is None else declined
    pending = [group[at : at + MAX_MEMBERS] for group in _groups(cases) for at in range(0, len(group), MAX_MEMBERS)]
    while pending:
        members = [index for index in pending.pop() if declined.isdisjoint(map(_form, cases[index].model.graph.node))]
        if not members:
            continue
        together = merged([cases[index] for index in members])
        outcome = harness.session(together, target, severity=ERRORS)
        # An error usually names its node, and then one member leaves. Otherwise the batch is halved.
        named = re.search(r"\bm(\d+)/node\d+", outcome.message)
        if outcome.status is Status.OK and outcome.outputs is not None:
            for member, index in enumerate(members):
                outputs = {
                    each.name: outcome.outputs[f"m{member}/{each.name}"] for each in cases[index].model.graph.output
                }
                own_lines = [line for line in outcome.log.splitlines() if f"Node=m{member}/" in line]
                results[index] = replace(outcome, outputs=outputs, log="\n".join(own_lines))
        elif named:
            if is_unsupported(outcome.message):
                declined.update(_form(node) for node in together.model.graph.node if node.name == named[0])
            pending.append([index for member, index in enumerate(members) if member != int(named[1])])
        elif len(members) > 1:
            pending += [members[: len(members) // 2], members[len(members) // 2 :]]
    return results
