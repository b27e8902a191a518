"""Takes a finding from first sight to a repro that is ready to save: confirm, reduce, blame again, describe."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx

from ortfuzz.fuzz.examine.accomplice import accomplice
from ortfuzz.fuzz.examine.blame import blame
from ortfuzz.fuzz.examine.confirm import reproductions
from ortfuzz.fuzz.examine.dry_results import saved_graph
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.examine.grid import grid
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.harness.processor import processor
from ortfuzz.fuzz.reduce import values
from ortfuzz.fuzz.reduce.description import kernel_conditions, outline
from ortfuzz.fuzz.reduce.problem import Problem, node_count
from ortfuzz.fuzz.reduce.reducer import Reduction, reduce
from ortfuzz.fuzz.reduce.same_finding import SameFinding
from ortfuzz.fuzz.store.crasher import Crasher, Record
from ortfuzz.generators.case import Case, Feeds
from ortfuzz.generators.protos import subgraphs
from ortfuzz.oracles.finding import Finding, Kind, Symptom
from ortfuzz.oracles.outcome import Target
from ortfuzz.oracles.registry import symptoms

_DESCRIBED_NODES = 200


def finish(
    examiners: Sequence[Examiner],
    case: Case,
    finding: Finding,
    *,
    private: bool = False,
    should_stop: Callable[[], bool] = lambda: False,
    on_progress: Callable[[Case], None] = lambda case: None,
    on_other: Callable[[Case, Symptom], None] = lambda case, symptom: None,
) -> Crasher | None:
    """None if no fresh worker shows the finding. Candidates are tried on all `examiners` at once."""
    examiner = examiners[0]
    if not any(reproductions(examiner, case, finding.symptom, 1)[0] for _ in range(3)):
        return None

    def run_unoptimized(exposed: Case) -> Feeds | None:
        return examiner.harness.session(exposed, Target("cpu", "disable"), severity=ERRORS).outputs

    def reduced(*, fresh_workers: bool) -> Crasher | None:
        test = SameFinding(examiner, case, finding, on_other, fresh_workers=fresh_workers)
        tests = [test, *(test.on(other) for other in examiners[1:])]
        problem = Problem(case, tests, lambda each: values.observe(each, run_unoptimized), should_stop, on_progress)
        # A generated case has had its slots and attributes minimized already, as twists.
        bold = not (finding.pattern and finding.symptom.kind is Kind.MISMATCH)
        return _described(examiner, reduce(problem, private=private, bold=bold), finding)

    # A bug that reads stale memory can pass a warm worker's test by luck. The original is better than nothing.
    notes = ("The model is not reduced, because the bug does not show every time.",)
    return (
        reduced(fresh_workers=False)
        or reduced(fresh_workers=True)
        or _described(examiner, Reduction(case, True, notes), finding)
    )


def _described(examiner: Examiner, reduction: Reduction, first: Finding) -> Crasher | None:
    case, runtime = reduction.case, examiner.runtime
    if node_count(case) > _DESCRIBED_NODES:
        # A reduction that was stopped early has left a model that is slow to load. It has passed every test already.
        cuda = runtime.cuda if first.symptom.target.provider == "cuda" else None
        return Crasher(first.id, first, case, Record(runtime.name, cuda, minimized=False, notes=list(reduction.notes)))
    shown, tries = reproductions(examiner, case, first.symptom)
    evidence = examiner.examine(case, every_level=True)
    seen = [each for each in symptoms(evidence) if each.resembles(first.symptom)]
    if not shown or not seen:
        return None
    blamed = blame(examiner, case, seen[0])
    optimizers = tuple(sorted(blamed.optimizers, key=lambda name: name != first.culprit))
    finding = replace(
        first, symptom=seen[0], optimizers=optimizers, jointly=blamed.jointly, outline=outline(case.model)
    )
    target = finding.symptom.target
    saving = examiner.harness.session(case, target, run=False, save=True)
    # Only isolation can tell that control flow is at fault, and not a node within it.
    nests = any(node.op_type == first.operator and subgraphs(node) for node in case.model.graph.node)
    on_gpu = target.provider == "cuda" and runtime.cuda == "gpu"
    operator = first.operator if nests else blamed.operator or accomplice(evidence, finding, saving, on_gpu=on_gpu)
    finding = replace(finding, operator=operator)
    if finding.pattern and not finding.symptom.optimized:
        # The twists tell how a kernel's bug was reached. The reduced node tells what it takes.
        finding = replace(finding, twists=kernel_conditions(case, finding.operator, finding.twists) or finding.twists)
    cuda = runtime.cuda if target.provider == "cuda" else None
    record = Record(
        build=runtime.name,
        cuda=cuda,
        device=runtime.device if cuda else None,
        reproduced=[shown, tries],
        minimized=reduction.complete,
        notes=list(reduction.notes),
        grid=grid(evidence),
        optimized_nodes=_wiring(saved_graph(saving)),
        processor=processor(),
    )
    output = finding.symptom.output
    expected = evidence.arbiter.expected(output) if evidence.arbiter and output else None
    return Crasher(finding.id, finding, case, record, expected)


def _wiring(model: onnx.ModelProto | None) -> list[list[object]] | None:
    if model is None or len(model.graph.node) > 100:
        return None
    return [[node.op_type, [*node.input], [*node.output]] for node in model.graph.node]
