"""Reads the graph that a session saves, to tell a wrong rewrite from a wrong kernel."""

import contextlib
from collections import Counter

import onnx

from ortfuzz.fuzz.cause.finding import Piece, Role
from ortfuzz.fuzz.examine.dry_results import by_reference, saved_case, saved_graph
from ortfuzz.fuzz.examine.dry_runs import A_FAILURE
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import all_nodes, defined_in, reads, subgraphs
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.logs import failed_transformer
from ortfuzz.oracles.outcome import HOST, Outcome, Target, Verdict
from ortfuzz.oracles.reference.interpreter import Evaluation
from ortfuzz.oracles.reference.kernel import Unevaluable
from ortfuzz.oracles.reference.tensor import rounded, why_arbitrary
from ortfuzz.oracles.symptom import Kind, Symptom

_GLUE = {"Cast", "Identity", "Reshape", "Transpose", "QuantizeLinear", "DequantizeLinear"}


def _is_open(evaluation: Evaluation) -> bool:
    return bool(why_arbitrary(list(evaluation.outputs.values())))


class Rewrite:
    """`verdict` is the reference's on the saved graph. `mandatory` has the passes that fired and cannot be disabled."""

    def __init__(self, examiner: Examiner, evidence: Evidence, target: Target) -> None:
        saving = examiner.harness.session(evidence.case, target, run=False, save=True)
        self.mandatory = examiner.mandatory(saving)
        self.case, self.verdict = saved_case(evidence.case, saving), Verdict.UNJUDGED
        if self.case and evidence.arbiter:
            with contextlib.suppress(Unevaluable, InvalidGraph):
                evaluation = by_reference(self.case, evidence)
                self.verdict = evidence.arbiter.judge_all(rounded(evaluation.outputs), saving.fired).verdict
                # To compute the same value by a way that the spec leaves open is no right rewrite.
                if _is_open(evaluation) and not _is_open(evidence.arbiter.evaluation):
                    self.verdict = Verdict.FAILS

    @property
    def operators(self) -> Counter[str]:
        """ORT expands an operator that it has no kernel for, and marks the values in between. Those are left out."""
        nodes = all_nodes(self.case.model) if self.case else ()
        return Counter(
            node.op_type
            for node in nodes
            if node.op_type != "Identity" and "_inlfunc_" not in str([*node.input, *node.output])
        )


def _kernels_ran(examiner: Examiner, case: Case, symptom: Symptom) -> bool:
    """Whether the symptom comes from the provider's own code, and not from evaluating the graph that it saved."""
    if examiner.runs_kernels(symptom.target):
        return True
    if symptom.kind is Kind.MISMATCH:
        # A dry run has no values.
        return False
    return examiner.observe(examiner.evidence(case), symptom.target).dry_run == A_FAILURE


def _failed_pass(examiner: Examiner, outcome: Outcome) -> str:
    """If it is a mandatory one. ORT checks the graph after each pass, so this one was handed a valid graph."""
    return next((name for name in examiner.mandatory(outcome) if name == failed_transformer(outcome.log)), "")


def _loses_a_value(examiner: Examiner, case: Case, symptom: Symptom) -> str:
    """The mandatory pass after which a subgraph reads a value that nothing produces. ORT finds out only as it runs."""
    if not any(map(subgraphs, case.model.graph.node)):
        return ""
    saving = examiner.harness.session(case, symptom.target, run=False, save=True)
    saved, mandatory = saved_graph(saving), examiner.mandatory(saving)
    return (
        mandatory[0] if saved and mandatory and _unproduced(saved.graph) and not _unproduced(case.model.graph) else ""
    )


def _unproduced(graph: onnx.GraphProto) -> set[str]:
    return {name for node in graph.node for name in reads(node)} - defined_in(graph)


def _pass(name: str) -> Piece:
    return Piece(Role.PASS, name) if name else Piece()


def guilty_pass(examiner: Examiner, case: Case, symptom: Symptom) -> Piece:
    """The mandatory pass behind a symptom that shows with optimization off, if there is one."""
    return _pass(_guilty_pass(examiner, case, symptom))


def _guilty_pass(examiner: Examiner, case: Case, symptom: Symptom) -> str:
    if symptom.kind is Kind.LOAD_FAILURE:
        return _failed_pass(examiner, examiner.harness.session(case, symptom.target, run=False))
    if symptom.kind is Kind.RUN_FAILURE and (breaker := _loses_a_value(examiner, case, symptom)):
        return breaker
    no_kernel_ran = not (symptom.at_load or symptom.kind is Kind.WORKSPACE or _kernels_ran(examiner, case, symptom))
    if symptom.kind is not Kind.MISMATCH and not no_kernel_ran:
        return ""
    rewrite = Rewrite(examiner, examiner.evidence(case), symptom.target)
    return rewrite.mandatory[0] if rewrite.mandatory and (no_kernel_ran or rewrite.verdict is Verdict.FAILS) else ""


def brought_in(examiner: Examiner, case: Case, symptom: Symptom) -> Piece:
    """The kernel or mandatory pass that goes wrong after an optimizer has done its own work correctly.

    A kernel that fails is at fault only on a GPU, where it may refuse what the operator's rules and the CPU accept.
    """
    target, evidence = symptom.target, examiner.evidence(case)
    if symptom.kind is Kind.LOAD_FAILURE:
        return _pass(_failed_pass(examiner, examiner.observe(evidence, target, run=False)))
    fails = target.provider != HOST and not symptom.at_load and symptom.kind in (Kind.RUN_FAILURE, Kind.CRASH)
    fails = fails and _kernels_ran(examiner, case, symptom)
    if not fails and symptom.kind is not Kind.MISMATCH:
        return Piece()
    rewrite = Rewrite(examiner, evidence, target)
    if rewrite.verdict is Verdict.FAILS and rewrite.mandatory and target.provider != HOST:
        on_host = Rewrite(examiner, evidence, Target(HOST, target.level))
        only_here = [name for name in rewrite.mandatory if name not in on_host.mandatory]
        same_rewrite = on_host.verdict is Verdict.CLEAN and on_host.operators == rewrite.operators
        return _pass(only_here[0] if only_here and same_rewrite else "")
    new = set(rewrite.operators) - {node.op_type for node in all_nodes(case.model)} - _GLUE
    valid = rewrite.case and not (fails and case_types(rewrite.case).broken_rule)
    return Piece(Role.KERNEL, new.pop()) if len(new) == 1 and valid and rewrite.verdict is Verdict.CLEAN else Piece()
