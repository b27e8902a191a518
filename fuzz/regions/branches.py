"""Puts the branch that an If takes in its place, where an input decides that, as it does in a merged decoder."""

from dataclasses import replace

import onnx

from ortfuzz.generators.case import Case
from ortfuzz.generators.editing import rename
from ortfuzz.generators.protos import copy_of, defined_in
from ortfuzz.generators.value import tensors_of


def with_taken_branch(case: Case) -> tuple[Case, str] | None:
    """For the first such If, with the name of the branch that is left out. Nodes keep their names."""
    fed = tensors_of(case.feeds)
    nodes = enumerate(case.model.graph.node)
    at = next((at for at, node in nodes if node.op_type == "If" and node.input[0] in fed), None)
    if at is None or case.path or fed[case.model.graph.node[at].input[0]].size != 1:
        return None
    model = copy_of(case.model)
    graph, node = model.graph, case.model.graph.node[at]
    taken, idle = ("then_branch", "else_branch") if fed[node.input[0]].item() else ("else_branch", "then_branch")
    body = onnx.GraphProto()
    body.CopyFrom(next(each.g for each in node.attribute if each.name == taken))
    # A branch may use the name of a value that the main graph only makes after it.
    rename(body, {name: f"{name}/{taken}" for name in defined_in(body) & defined_in(graph)})
    results = zip(body.output, node.output, strict=True)
    copies = [onnx.helper.make_node("Identity", [inner.name], [outer]) for inner, outer in results if outer]
    nodes_after = [*case.model.graph.node[:at], *body.node, *copies, *case.model.graph.node[at + 1 :]]
    del graph.node[:]
    graph.node.extend(nodes_after)
    graph.initializer.extend(body.initializer)
    graph.sparse_initializer.extend(body.sparse_initializer)
    return replace(case, model=model), f"the {idle} of {node.name or node.output[0]!r}"
