"""Names the place behind a symptom: an optimizer, proved by switching it off, or the piece that first goes wrong."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import onnx

from ortfuzz.fuzz.cause.confirm import patient_with_races
from ortfuzz.fuzz.cause.finding import Finding, Piece, Role
from ortfuzz.fuzz.cause.rewrite import brought_in, guilty_pass
from ortfuzz.fuzz.examine.dry_results import saved_graph
from ortfuzz.fuzz.examine.examiner import Answer, Examiner
from ortfuzz.fuzz.harness.canary import canary
from ortfuzz.fuzz.reduce.problem import Edit
from ortfuzz.fuzz.reduce.scope_passes import hoistings
from ortfuzz.fuzz.reduce.surgery import Cutter
from ortfuzz.fuzz.reduce.values import observe
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.protos import all_nodes, domain_of, opsets, reads, subgraphs
from ortfuzz.generators.signature import has_body, is_orts_own
from ortfuzz.generators.steps import SAVED_FORMS, steps_taken
from ortfuzz.oracles import logs
from ortfuzz.oracles.optimizers import RULES, is_enabler, runtime_fusions
from ortfuzz.oracles.outcome import Outcome, Status, Verdict, Witness
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.signatures import failing_operator, is_inference_error
from ortfuzz.oracles.symptom import Kind, Symptom

# Disabled alone, this pass hands its work to its twin.
_TWINS = ("TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider")
_CHUNK = 4
_MAX_PREFIXES = 200


def blame(examiner: Examiner, case: Case, symptom: Symptom) -> Finding:
    with patient_with_races(examiner, case):
        if not symptom.optimized:
            return Finding(
                symptom, piece=guilty_pass(examiner, case, symptom) or _guilty_piece(examiner, case, symptom)
            )
        optimizers, jointly = _guilty_optimizers(examiner, case, symptom)
        piece = (brought_in if optimizers else _guilty_piece)(examiner, case, symptom)
        return Finding(symptom, tuple(optimizers), jointly, piece)


def lone_kernel(case: Case, symptom: Symptom) -> Piece:
    """Of a case that has nothing else in it. Telling that takes no session."""
    nodes = [node for node in all_nodes(case.model) if node.op_type != "Constant"]
    return _kernel(case, nodes[0].op_type) if len(nodes) == 1 and not symptom.optimized else Piece()


def is_expanded(examiner: Examiner, case: Case, finding: Finding) -> bool:
    """Whether ORT has no kernel for the node at fault, and runs the spec's own definition of it."""
    piece, symptom = finding.piece, finding.symptom
    if finding.optimizers or not has_body(piece.name, piece.domain, opsets(case.model).get(piece.domain, 1)):
        return False
    saved = saved_graph(examiner.harness.session(case, symptom.target, run=False, save=True))
    operators = {each.op_type for each in all_nodes(saved or case.model)}
    if saved:
        return piece.name not in operators
    named = {name for name in re.findall(r"\((\w+)\)", symptom.message) if onnx.defs.has(name)}
    return "_inlfunc_" in symptom.message or not named <= operators


def _guilty_optimizers(examiner: Examiner, case: Case, symptom: Symptom) -> tuple[list[str], bool]:
    """The likeliest first, and whether it takes them all to avoid the symptom."""
    outcome = examiner.observe(examiner.evidence(case), symptom.target, run=not symptom.at_load)
    candidates = suspects(examiner, case, outcome)
    guilty = _each_sufficient(examiner, case, symptom, candidates)
    if guilty and outcome.status is Status.CRASH and {*guilty}.isdisjoint(outcome.fired):
        # A pass that changes the graph without saying so leaves it unchecked, and a later one dies of that.
        silent = [name for name in dict(outcome.passes) if name not in (*outcome.fired, *candidates)]
        guilty = [*_each_sufficient(examiner, case, symptom, silent), *guilty]
    if all(map(is_enabler, guilty)) and examiner.ask(case, symptom, _TWINS).verdict is Verdict.CLEAN:
        return sorted(_TWINS, key=lambda name: name not in candidates[:1]), True
    if guilty:
        named = [
            rule for name in guilty for rule in _each_sufficient(examiner, case, symptom, RULES.get(name, ())) or [name]
        ]
        return sorted(dict.fromkeys(named), key=is_enabler), False
    everything = list(dict.fromkeys([*reversed(candidates), *examiner.runtime.transformer_order]))
    together = _jointly_sufficient(examiner, case, symptom, everything)
    return sorted(together, key=lambda name: name not in candidates[:1]), len(together) > 1


def suspects(examiner: Examiner, case: Case, outcome: Outcome) -> list[str]:
    """The transformer that was interrupted, then those that changed the graph, the last first."""
    interrupted = [] if outcome.loaded else _interrupted(examiner, case, outcome)
    fired = [name for name in reversed(outcome.fired) if name not in examiner.mandatory(outcome)]
    died = outcome.status is not Status.ERROR or "Exception during initialization" in outcome.message
    return list(dict.fromkeys([*interrupted, *fired] if died else [*fired, *interrupted]))


def _interrupted(examiner: Examiner, case: Case, outcome: Outcome) -> list[str]:
    # Settings add and remove passes, so the order comes from a harmless model with the same ones.
    harmless = examiner.harness.session(replace(canary(), settings=case.settings, feeds=None), outcome.target)
    order = [name for name, _ in harmless.passes] or examiner.runtime.transformer_order
    return logs.interrupted_transformers(outcome.log, order)


def _each_sufficient(examiner: Examiner, case: Case, symptom: Symptom, names: Sequence[str]) -> list[str]:
    """The names that each avoid the symptom. Those that merely trade it for another count only if no others do."""
    # Of twenty rewrite rules one or two matter, so those that do not are ruled out in groups.
    chunks = [tuple(names[at : at + _CHUNK]) for at in range(0, len(names), _CHUNK)]
    if len(chunks) > 2:
        names = [name for chunk in chunks if not examiner.ask(case, symptom, chunk) for name in chunk]
    answers = {name: examiner.ask(case, symptom, (name,)) for name in names}
    avoiding = [name for name, answer in answers.items() if answer.verdict is Verdict.CLEAN]
    if len(avoiding) < 2:
        return avoiding
    # A pass that only trips over an earlier one's broken graph lets it load when disabled. So the case is run too.
    runs = {
        name: examiner.examine(case, disabled=(name,)) if symptom.at_load else answers[name].evidence
        for name in avoiding
    }
    clean = [name for name in avoiding if not any(seen.optimized for seen in symptoms(runs[name]))]
    return clean or avoiding


def _jointly_sufficient(examiner: Examiner, case: Case, symptom: Symptom, names: list[str]) -> list[str]:
    def avoids(disabled: Sequence[str]) -> bool:
        return examiner.ask(case, symptom, tuple(disabled)).verdict is Verdict.CLEAN

    if not avoids(names):
        return []
    step = len(names) // 2
    while step:
        for start in reversed(range(0, len(names), step)):
            rest = names[:start] + names[start + step :]
            names = rest if rest and avoids(rest) else names
        step //= 2
    return names


def _guilty_piece(examiner: Examiner, case: Case, symptom: Symptom) -> Piece:
    """The provider's own fusion, the If or Loop that the bug needs, or else the kernel."""
    if _is_the_sessions(case, symptom):
        return Piece(Role.SESSION)
    config = case.settings.config
    for key in runtime_fusions(config):
        unfused = replace(case, settings=replace(case.settings, config={**config, key: "0"}))
        if examiner.ask(unfused, symptom).verdict is Verdict.CLEAN:
            return Piece(Role.FUSION, key.rpartition(".")[2])
    control_flow = next((node.op_type for node in case.model.graph.node if subgraphs(node)), None)
    if control_flow and not symptom.optimized:
        flat = _without_subgraphs(examiner, case, symptom)
        if flat and flat.symptom:
            return _guilty_piece(examiner, flat.evidence.case, flat.symptom)
        # A body may not run outside its node, as when it takes sequences. An error still names its operator.
        named = failing_operator(symptom.message)
        return _kernel(case, named if named in {each.op_type for each in all_nodes(case.model)} else control_flow)
    return _kernel(case, _guilty_kernel(examiner, case, symptom))


def _kernel(case: Case, operator: str | None) -> Piece:
    """The name of a model's own function says nothing of ORT."""
    if operator in {each.name for each in case.model.functions}:
        return Piece(Role.FUNCTION_CALL)
    node = next((each for each in all_nodes(case.model) if each.op_type == operator), onnx.NodeProto())
    return (
        Piece(Role.CONTROL_FLOW if subgraphs(node) else Role.KERNEL, operator, domain_of(node)) if operator else Piece()
    )


def _is_the_sessions(case: Case, symptom: Symptom) -> bool:
    """Whether a step goes wrong where no kernel has a part: in an output that is an input, or in a saved model."""
    steps = steps_taken(case) if Witness.WITHOUT_STEPS in symptom.witnesses else []
    saves = any(name in SAVED_FORMS for name in steps)
    unloadable = symptom.at_load and saves and not failing_operator(symptom.message)
    # To capture, the session runs a model several times over, whatever its kernels are.
    return (
        unloadable
        or (symptom.kind is Kind.MISMATCH and "in_place" in steps)
        or bool(steps and symptom.output in (case.feeds or {}))
    )


def _without_subgraphs(examiner: Examiner, case: Case, symptom: Symptom) -> Answer | None:
    """How it shows in the nodes around the subgraphs, or in a body that takes its node's place, if it does."""
    values, nodes = observe(case), case.model.graph.node
    around = partial(Cutter(case, values).keep, [at for at, node in enumerate(nodes) if not subgraphs(node)])
    edits: list[Edit] = [around, *hoistings(case, lambda: values)]
    # A subgraph's output is allocated ahead, so a wrong shape in there is an error, and out here a wrong result.
    sought = [symptom, replace(symptom, kind=Kind.MISMATCH)] if symptom.kind is Kind.RUN_FAILURE else [symptom]
    for each, edit in itertools.product(sought, edits):
        with contextlib.suppress(InvalidGraph):
            if (flat := edit()) and flat.model.graph.output and (answer := examiner.ask(flat, each)):
                return answer
    return None


def _guilty_kernel(examiner: Examiner, case: Case, symptom: Symptom) -> str:
    """The operator that ends the shortest failing prefix, or the one that an error names.

    A kernel that fails to run may only be tripping over an earlier one's wrong result.
    """
    nodes, named = [*case.model.graph.node], failing_operator(symptom.message)
    if not symptom.optimized and (plain := _evident_culprit(case, symptom)):
        return plain
    named = None if named and not symptom.optimized and _is_from_a_body(case, named) else named
    # What comes after the node that writes a wrong output has no part in it.
    last = next((at for at, node in enumerate(nodes) if symptom.output and symptom.output in node.output), None)
    nodes = nodes[: len(nodes) if last is None else last + 1]
    sought = replace(symptom, kind=Kind.MISMATCH) if named else symptom
    if 1 < len(nodes) <= _MAX_PREFIXES and not symptom.optimized and not (named and symptom.at_load):
        cutter = Cutter(case, observe(case))
        for count in range(1, len(nodes)):
            with contextlib.suppress(InvalidGraph):
                if examiner.ask(cutter.keep(range(count)), sought):
                    return _operator(case, nodes[count - 1])
    return named or (_operator(case, nodes[-1]) if nodes else "")


def _evident_culprit(case: Case, symptom: Symptom) -> str | None:
    return _unwritten_by(case, symptom) or _inferred_wrongly_by(case, symptom) or _dies_in_a_body(case, symptom)


def _inferred_wrongly_by(case: Case, symptom: Symptom) -> str | None:
    """ONNX's checker has passed the standard nodes. If one finds fault with an input, ORT's own has given it."""
    nodes, named = case.model.graph.node, failing_operator(symptom.message)
    if not (symptom.at_load and named and onnx.defs.has(named) and is_inference_error(symptom.message)):
        return None
    read = {name for node in nodes if node.op_type == named for name in reads(node)}
    return next((node.op_type for node in nodes if is_orts_own(node) and not read.isdisjoint(node.output)), None)


def _unwritten_by(case: Case, symptom: Symptom) -> str | None:
    """The node that was to write a value which another one misses."""
    missed = re.search(r"Missing Input: (\S+)", symptom.message)
    return next((_operator(case, node) for node in case.model.graph.node if missed and missed[1] in node.output), None)


def _dies_in_a_body(case: Case, symptom: Symptom) -> str | None:
    """The kernel on the stack, if it is one of a function body. A crash is its own fault, whatever it was given."""
    found = (re.search(r"::(\w+)(<.*>)?::Compute", frame.function or "") for frame in symptom.stack)
    kernel = next((each[1] for each in found if each), None)
    return kernel if kernel and _is_from_a_body(case, kernel) else None


def _is_from_a_body(case: Case, operator: str) -> bool:
    """Whether a node that the model lacks can be one of a function body, into which ORT expanded another."""
    operators, opset = {each.op_type for each in all_nodes(case.model)}, opsets(case.model).get("", 1)
    return (
        onnx.defs.has(operator) and operator not in operators and any(has_body(each, "", opset) for each in operators)
    )


def _operator(case: Case, node: onnx.NodeProto) -> str:
    """A function or a subgraph is known by its main operator: one of ORT's own if it has any, else its last."""
    bodies = [each.node for each in case.model.functions if (each.domain, each.name) == (node.domain, node.op_type)]
    inner = [each for body in [*bodies, *(graph.node for graph in subgraphs(node))] for each in body]
    return _operator(case, max(reversed(inner), key=lambda each: bool(each.domain))) if inner else node.op_type
