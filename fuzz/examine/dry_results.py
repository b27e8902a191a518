"""Gives a dry CUDA session its outputs, by evaluating the optimized graph that it saved."""

from dataclasses import replace

import onnx
from google.protobuf.message import DecodeError

from ortfuzz.fuzz.harness.harness import ERRORS, Harness
from ortfuzz.generators.case import Case, InvalidGraph, Settings
from ortfuzz.generators.protos import all_graphs, all_nodes, defined_in
from ortfuzz.oracles import intended
from ortfuzz.oracles.declarations import is_unsupported
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import ON_HOST, Outcome, Status, Verdict
from ortfuzz.oracles.reference.interpreter import Evaluation, Interpreter
from ortfuzz.oracles.reference.kernel import Unevaluable
from ortfuzz.oracles.reference.tensor import rounded


def with_results(harness: Harness, evidence: Evidence, loaded: Outcome) -> Outcome:
    """The CPU provider goes first, and the reference where that cannot or seems wrong.

    A fault is laid on CUDA's optimizers only if the reference does not clear the saved graph, since the CPU's
    kernels have limits and bugs of their own.
    """
    saved = saved_case(evidence.case, loaded)
    if saved is None:
        return loaded
    graph, produced = saved.model.graph, defined_in(saved.model.graph)
    if lost := next((output.name for output in graph.output if output.name not in produced), None):
        message = f"the optimized graph no longer produces the output {lost!r}"
        return replace(loaded, status=Status.ERROR, message=message, evaluated_by="the reference")
    cpu = harness.session(saved, ON_HOST, severity=ERRORS)
    by_cpu = replace(loaded, outputs=cpu.outputs, evaluated_by="the CPU provider")
    arbiter = evidence.arbiter
    if cpu.outputs is not None and (
        arbiter is None or arbiter.judge_all(cpu.outputs, loaded.fired).verdict is not Verdict.FAILS
    ):
        return by_cpu
    if _has_expansions(evidence.case, saved):
        # What is wrong may be in an operator's function body, which no optimizer wrote.
        return loaded
    refusal = cpu.message if cpu.loaded and cpu.status is Status.ERROR and not is_unsupported(cpu.message) else ""
    try:
        return replace(loaded, outputs=rounded(by_reference(saved, evidence).outputs), evaluated_by="the reference")
    except InvalidGraph as error:
        refusal = refusal or f"the optimized graph breaks a kernel's rule. {error}"
    except Unevaluable:
        refusal = refusal if evidence.runs_elsewhere(loaded.target.provider) else ""
    return replace(by_cpu, status=Status.ERROR, message=refusal) if refusal and cpu.outputs is None else by_cpu


def _has_expansions(case: Case, saved: Case) -> bool:
    operators = {node.op_type for node in all_nodes(case.model)} - {each.name for each in case.model.functions}
    return any(f"_inlfunc_{name}_".encode() in saved.serialized for name in operators)


def saved_graph(outcome: Outcome) -> onnx.ModelProto | None:
    try:
        return onnx.ModelProto.FromString(outcome.optimized) if outcome.optimized else None
    except DecodeError:
        return None


def saved_case(case: Case, outcome: Outcome) -> Case | None:
    """The optimized graph with the case's feeds, and without its copies between devices."""
    model = saved_graph(outcome)
    if model is None:
        return None
    # Some releases save a new weight as a pointer into their own memory.
    if any(tensor.external_data for graph in all_graphs(model.graph) for tensor in graph.initializer):
        return None
    drop_copies(model)
    return Case(model, case.feeds, Settings(carries=case.settings.carries))


def drop_copies(model: onnx.ModelProto) -> None:
    for node in (node for graph in all_graphs(model.graph) for node in graph.node):
        if node.op_type in ("MemcpyToHost", "MemcpyFromHost"):
            node.op_type = "Identity"


def by_reference(saved: Case, evidence: Evidence) -> Evaluation:
    """Raises Unevaluable or InvalidGraph if the reference has no result."""
    evaluation = Interpreter(saved, intended.window_extra(evidence.version)).evaluate()
    if evaluation.gaps:
        raise evaluation.gaps[0]
    return evaluation
