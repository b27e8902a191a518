"""Names the optimizer behind a symptom, and proves it by switching that optimizer off."""

from collections.abc import Sequence
from dataclasses import replace

import onnx

from ortfuzz.fuzz.examine.examiner import Examiner, Verdict
from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import onnx_dtype
from ortfuzz.generators.protos import all_nodes, copy_of
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.oracles import logs
from ortfuzz.oracles.arbiter import Ruling
from ortfuzz.oracles.finding import Finding, Kind, Symptom
from ortfuzz.oracles.optimizers import RULES, is_enabler
from ortfuzz.oracles.outcome import Outcome, Status
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.signatures import failing_operator

# Disabled alone, this pass hands its work to its twin.
_TWINS = ("TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider")


def blame(examiner: Examiner, case: Case, symptom: Symptom) -> Finding:
    if not symptom.optimized:
        return Finding(symptom, operator=_guilty_operator(examiner, case, symptom))
    outcome = examiner.observe(examiner.evidence(case), symptom.target, run=not symptom.at_load)
    candidates = suspects(examiner, outcome)
    guilty = _each_sufficient(examiner, case, symptom, candidates)
    if guilty:
        named = [
            rule for name in guilty for rule in _each_sufficient(examiner, case, symptom, RULES.get(name, ())) or [name]
        ]
        return Finding(symptom, tuple(sorted(dict.fromkeys(named), key=is_enabler)))
    everything = list(dict.fromkeys([*reversed(candidates), *examiner.runtime.transformer_order]))
    together = _jointly_sufficient(examiner, case, symptom, everything)
    if together:
        return Finding(symptom, tuple(sorted(together, key=lambda name: name not in candidates[:1])), len(together) > 1)
    return Finding(symptom, operator=candidates[0] if candidates else "")


def suspects(examiner: Examiner, outcome: Outcome) -> list[str]:
    """The transformer that was interrupted, then those that changed the graph, the last first."""
    order = examiner.runtime.transformer_order
    interrupted = [] if outcome.loaded else logs.interrupted_transformers(outcome.log, order)
    fired = [name for name in reversed(outcome.fired) if examiner.runtime.transformer_levels.get(name) != "disable"]
    died = outcome.status is not Status.ERROR or "Exception during initialization" in outcome.message
    return list(dict.fromkeys([*interrupted, *fired] if died else [*fired, *interrupted]))


def _each_sufficient(examiner: Examiner, case: Case, symptom: Symptom, names: Sequence[str]) -> list[str]:
    """The names that each avoid the symptom. Those that merely trade it for another count only if no others do."""
    answers = {name: examiner.ask(case, symptom, (name,)) for name in names}
    avoiding = [name for name, answer in answers.items() if answer.verdict is Verdict.NO]
    clean = [name for name in avoiding if not any(seen.optimized for seen in symptoms(answers[name].evidence))]
    return clean or avoiding


def _jointly_sufficient(examiner: Examiner, case: Case, symptom: Symptom, names: list[str]) -> list[str]:
    def avoids(disabled: Sequence[str]) -> bool:
        return examiner.ask(case, symptom, tuple(disabled)).verdict is Verdict.NO

    if avoids(_TWINS):
        return list(_TWINS)
    if not avoids(names):
        return []
    step = len(names) // 2
    while step:
        for start in reversed(range(0, len(names), step)):
            rest = names[:start] + names[start + step :]
            names = rest if rest and avoids(rest) else names
        step //= 2
    return names


def _guilty_operator(examiner: Examiner, case: Case, symptom: Symptom) -> str:
    nodes = [node for node in all_nodes(case.model) if node.op_type != "Constant"]
    if symptom.kind is Kind.MISMATCH and len(nodes) > 1:
        return _first_wrong_operator(examiner, case, symptom)
    own = [node.op_type for node in nodes if node.domain == "com.microsoft"]
    return failing_operator(symptom.message) or next(reversed(own or [node.op_type for node in nodes]), "")


def _first_wrong_operator(examiner: Examiner, case: Case, symptom: Symptom) -> str:
    """Make every value an output, and find the first that is wrong."""
    arbiter, model = examiner.evidence(case).arbiter, copy_of(case.model)
    values = arbiter.evaluation.values if arbiter else {}
    producers = {name: node.op_type for node in model.graph.node for name in node.output if name in values}
    model.graph.ClearField("output")
    declared: list[onnx.ValueInfoProto] = [
        TensorType(onnx_dtype(values[name].dtype), values[name].values.shape).declare(name, sizes=False)
        for name in producers
    ]
    model.graph.output.extend(declared)
    evidence = examiner.evidence(replace(case, model=model, path=None))
    outputs = examiner.observe(evidence, symptom.target).outputs
    judgement = evidence.arbiter.judge(outputs) if evidence.arbiter and outputs else None
    wrong = judgement.output if judgement and judgement.ruling is Ruling.WRONG else symptom.output
    return producers.get(wrong, "")
