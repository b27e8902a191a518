"""Gives a shrunk case all that its crasher says of it: culprit, conditions, grid and the graph that ORT makes."""

from dataclasses import replace

import onnx

from ortfuzz.fuzz.cause.blame import blame, is_expanded
from ortfuzz.fuzz.cause.bug import Bug, Record
from ortfuzz.fuzz.cause.conditions import studied
from ortfuzz.fuzz.cause.outline import outline
from ortfuzz.fuzz.examine.dry_results import saved_graph
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.processor import processor, system
from ortfuzz.fuzz.reduce.problem import node_count
from ortfuzz.fuzz.reduce.reducer import Reduction
from ortfuzz.generators.printing import difference, graph_text
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.grid import grid
from ortfuzz.oracles.likeness import same_symptom
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.symptom import Symptom
from ortfuzz.oracles.witnesses import expected_value

# Above this, a model is slow to load, and is not described.
DESCRIBED_NODES = 200
_DRAWN_NODES = 100


def record_on(examiner: Examiner, symptom: Symptom, record: Record) -> Record:
    """With the build and the machine."""
    runtime = examiner.runtime
    provider, build = runtime.provider(symptom.target.provider), runtime.build
    record = replace(record, processor=processor(build), emulated=build.emulator and build.emulator.name)
    return replace(record, build=runtime.name, cuda=provider.mode, device=provider.device, system=system(build))


def described(examiner: Examiner, reduction: Reduction, first: Bug) -> Bug | None:
    """The shrunk case is blamed afresh. None if it does not show."""
    case, symptom = reduction.case, first.finding.symptom
    record = replace(first.record, minimized=reduction.complete, notes=list(reduction.notes))
    evidence = examiner.examine(case, every_level=not examiner.runtime.on_gpu)
    if examiner.runtime.on_gpu and not any(each.lost_worker for each in evidence.outcomes.values()):
        examiner.examine(evidence, every_level=True)
    alike = (each for each in symptoms(evidence) if same_symptom(each, symptom))
    # Without words of its own, a symptom on another provider may have another cause.
    seen = next((each for each in alike if each.words or each.target.provider == symptom.target.provider), None)
    if seen is None:
        return None
    finding = replace(blame(examiner, case, seen), outline=outline(case.model))
    if first.finding.culprit in finding.optimizers:
        # Among the same suspects the culprit stays, and so do the twists that it needs.
        optimizers = tuple(sorted(finding.optimizers, key=lambda name: name != first.finding.culprit))
        finding = replace(finding, optimizers=optimizers, origin=first.finding.origin)
    finding = replace(finding, piece=finding.piece._replace(expanded=is_expanded(examiner, case, finding)))
    after = saved_graph(examiner.harness.session(case, seen.target, run=False, save=True))
    record = replace(record_on(examiner, seen, record), grid=grid(evidence), optimized_nodes=_wiring(after))
    record.optimized_text = graph_text(after) if after and seen.optimized else None
    bug = with_expected(examiner, replace(first, finding=finding, case=case, record=record), evidence)
    return with_conditions(examiner, bug) if reduction.complete else bug


def with_conditions(examiner: Examiner, bug: Bug) -> Bug:
    finding, first = studied(examiner, bug.case, bug.finding)
    lacking = first and {
        "lacks": first.condition.words(with_operator=True),
        "graph": graph_text(first.neighbour.model),
        "difference": difference(bug.case, first.neighbour),
    }
    return replace(bug, finding=finding, record=replace(bug.record, neighbour=lacking))


def with_expected(examiner: Examiner, bug: Bug, evidence: Evidence | None = None) -> Bug:
    symptom = bug.finding.symptom
    if not symptom.output or node_count(bug.case) > DESCRIBED_NODES:
        return replace(bug, expected=None)
    return replace(bug, expected=expected_value(evidence or examiner.ask(bug.case, symptom).evidence, symptom))


def _wiring(model: onnx.ModelProto | None) -> list[list[object]] | None:
    if model is None or len(model.graph.node) > _DRAWN_NODES:
        return None
    return [[node.op_type, [*node.input], [*node.output]] for node in model.graph.node]
