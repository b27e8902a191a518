"""What a kernel's name alone leaves unsaid: its domain, where it stands, and which output is wrong."""

import re

import onnx

from ortfuzz.fuzz.examine.dry_results import saved_graph
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.conditions.wording import Names
from ortfuzz.generators.case import Case
from ortfuzz.generators.protos import all_graphs, all_nodes, domain_of, opsets, subgraphs
from ortfuzz.generators.signature import has_body
from ortfuzz.oracles.finding import Finding, Symptom


def guilty_node(case: Case, finding: Finding) -> onnx.NodeProto | None:
    own = [node for node in all_nodes(case.model) if node.op_type == finding.kernel and not finding.optimizers]
    return own[-1] if own else None


def form(examiner: Examiner, case: Case, finding: Finding, names: Names) -> str:
    if (node := guilty_node(case, finding)) is None:
        return ""
    phrases = [
        f"in {node.domain}" * bool(domain_of(node) and onnx.defs.has(node.op_type)),
        "as its function body" * is_expanded(examiner, case, finding),
        _surroundings(case.model, node),
        _wrong_output(names, node, finding.symptom),
    ]
    return " ".join(filter(None, phrases))


def is_expanded(examiner: Examiner, case: Case, finding: Finding) -> bool:
    """Whether ORT has no kernel for the node at fault, and runs the spec's own definition of it."""
    node, symptom = guilty_node(case, finding), finding.symptom
    if node is None or not has_body(node.op_type, domain_of(node), opsets(case.model).get(domain_of(node), 1)):
        return False
    saved = saved_graph(examiner.harness.session(case, symptom.target, run=False, save=True))
    operators = {each.op_type for each in all_nodes(saved or case.model)}
    if saved:
        return node.op_type not in operators
    named = {name for name in re.findall(r"\((\w+)\)", symptom.message) if onnx.defs.has(name)}
    return "_inlfunc_" in symptom.message or not named <= operators


def _surroundings(model: onnx.ModelProto, node: onnx.NodeProto) -> str:
    holders = (each.op_type for each in all_nodes(model) for graph in subgraphs(each) if node in graph.node)
    if holder := next(holders, None):
        return f"inside {holder}"
    return "" if any(node in graph.node for graph in all_graphs(model.graph)) else "inside a function"


def _wrong_output(names: Names, node: onnx.NodeProto, symptom: Symptom) -> str:
    """Unless it is the first."""
    for slot, name in enumerate(node.output):
        formal = names.formal(node, "output", slot)
        is_wrong = name and (name == symptom.output or f" for output: {name} " in symptom.message)
        if slot and is_wrong and formal.option != "Variadic":
            return f"in its output {formal.name}"
    return ""
