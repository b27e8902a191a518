"""Says which operators a case tested, and in which forms."""

from collections.abc import Collection, Iterator
from typing import Any

import onnx

from ortfuzz.fuzz.campaign import sources
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.operators import name_of
from ortfuzz.generators.protos import domain_of, opsets
from ortfuzz.generators.signature import Signature, attribute_values
from ortfuzz.oracles.assessment import independently_judged
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import HOST

GROUPS = ("opsets", "types", "attributes", "slots")


def tested_nodes(evidence: Evidence, *, failing: bool) -> list[onnx.NodeProto]:
    """Those that ran and were judged. In a larger graph, one open result or one bug may hide any node."""
    nodes, arbiter = list(evidence.case.model.graph.node), evidence.arbiter
    if len(nodes) == 1:
        ran = any(each.outputs is not None for each in evidence.outcomes.values())
        return nodes if ran and (failing or independently_judged(evidence)) else []
    if failing or evidence.gaps or not arbiter or any(tensor.arbitrary for tensor in arbiter.evaluation.trace):
        return []
    return nodes if independently_judged(evidence) else []


def placed(evidence: Evidence, nodes: list[onnx.NodeProto]) -> set[str]:
    """`provider|operator` for the tested `nodes` that are known to have run on a provider other than the host."""
    alone = len(evidence.case.model.graph.node) == 1
    functions = {(each.domain, each.name) for each in evidence.case.model.functions}
    return {
        f"{provider}|{operator_of(node)}"
        for provider, outcome in evidence.baselines.items()
        if provider != HOST and outcome.placed and (alone or HOST not in outcome.placement)
        if outcome.outputs is not None and not outcome.evaluated_by
        for node in nodes
        if (node.domain, node.op_type) not in functions
    }


def by_provider(tally: Tally, plan: Plan) -> dict[str, dict[str, Any]]:
    """Of the providers whose kernels are under test."""
    if not plan.runtime.aims:
        return {}
    with Examiner(plan.runtime) as examiner:
        aimed = sources.aimed_operators(plan, examiner)
    found = {}
    for name, known in aimed.items():
        tested = {each.removeprefix(f"{name}|") for each in tally.placed if each.startswith(f"{name}|")}
        found[name] = {
            "device": plan.runtime.provider(name).device,
            "cases": tally.counts[f"on {name}"],
            "operators_tested": sorted(tested),
            "operators_known": sorted({*known, *tested}),
        }
    return found


def operator_of(node: onnx.NodeProto) -> str:
    return name_of((domain_of(node), node.op_type))


def forms(evidence: Evidence, nodes: list[onnx.NodeProto], wanted: Collection[str], build: Capabilities) -> set[str]:
    """Of the nodes whose operator is `wanted`: `operator|group|form`, for each of `GROUPS`."""
    found: set[str] = set()
    for node in (each for each in nodes if operator_of(each) in wanted or each.op_type in wanted):
        domain, types = domain_of(node), case_types(evidence.case).types
        opset = opsets(evidence.case.model)[domain]
        signature = build.signature(node.op_type, domain, opset)
        assert signature, "the build has run it"
        dtypes = [types[name].dtype for name in (*node.input, *node.output) if name][:1]
        own = ([str(opset)], [dtype_name(each) for each in dtypes if each], _attributes(node), _slots(node, signature))
        found.update(
            f"{operator_of(node)}|{group}|{form}" for group, each in zip(GROUPS, own, strict=True) for form in each
        )
    return found


def _attributes(node: onnx.NodeProto) -> Iterator[str]:
    for name, value in attribute_values(node).items():
        yield f"{name}={value}" if isinstance(value, str) and value.isidentifier() and name != "equation" else name


def _slots(node: onnx.NodeProto, signature: Signature) -> Iterator[str]:
    for names, formals in ((node.input, signature.input_slots), (node.output, signature.output_slots)):
        for at, formal in enumerate(formals):
            if formal.option == "Optional":
                yield f"{formal.name} " + ("absent" if at >= len(names) else "present" if names[at] else 'named ""')


def summary(tally: Tally, build: Capabilities) -> dict[str, Any]:
    """A build that cannot list its kernels is taken to know every operator that has a schema."""
    standard = {(each.domain, each.name) for each in onnx.defs.get_all_schemas() if each.domain in ("", "ai.onnx.ml")}
    known = set(map(name_of, build.kernels or {*standard, *build.signatures}))
    by_operator: dict[str, dict[str, list[str]]] = {}
    for operator, group, form in sorted(each.split("|", 2) for each in tally.forms):
        by_operator.setdefault(operator, {name: [] for name in GROUPS})[group].append(form)
    return {
        "operators_tested": sorted(known & tally.operators.keys()),
        "operators_known": sorted(known),
        "operators_not_valid": sorted(known & (+tally.not_valid).keys() - tally.operators.keys()),
        "operator_forms": by_operator,
    }
