"""Splices new nodes into a case that exists already: on one of its edges, or as a new reader of it."""

from dataclasses import replace

import onnx

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.drafting.growth import Grower
from ortfuzz.generators.drafting.kernels import OLDEST_OPSET, Kernels
from ortfuzz.generators.drafting.scope import Held, Scope, ir_version, tensor_held
from ortfuzz.generators.dtypes import FLOATS
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import copy_of, opsets

_MOST_NODES = 4
_STEM = "new_"


def spliced(seed: Case, kernels: Kernels, grower: Grower, choices: Choices) -> Case:
    graph, types = seed.model.graph, case_types(seed).types
    places = {value.name: 0 for value in graph.input} | {
        n: at + 1 for at, node in enumerate(graph.node) for n in node.output
    }
    sites = [name for name in reversed(places) if name and types[name].static and types[name].dtype]
    if not sites or seed.settings.carries:
        raise InvalidGraph("the seed has no tensor to grow from")
    site = choices.pick("edge", "site", sites)
    scope = Scope(kernels, 0, free=True)
    scope.opsets.update({"": min(kernels.build.max_opset, 17), **opsets(seed.model)})
    if scope.opsets[""] < OLDEST_OPSET:
        raise InvalidGraph("the seed's opset is older than the entries describe")
    scope.pool.append(tensor_held(site, types[site].dtype, types[site].dims))
    grower.grow(scope, choices, _STEM, _MOST_NODES)
    if not scope.nodes:
        return seed
    # Integers may be indices or sizes, which no other values can stand in for.
    alike = [each for each in scope.unread() if each[1:] == scope.pool[0][1:] and types[site].dtype in FLOATS]
    in_line = choices.pick("edge", "in line", (False, *[True] * 2 * bool(alike)), "on an edge")
    stand_in = alike[-1] if in_line else None
    return _merged(seed, scope, places[site], site, stand_in)


def _merged(seed: Case, scope: Scope, position: int, site: str, stand_in: Held | None) -> Case:
    model = copy_of(seed.model)
    readers = [node for node in model.graph.node[position:] if site in node.input and stand_in]
    for node in readers:
        node.input[:] = [stand_in.name if name == site and stand_in else name for name in node.input]
    new = scope.case([each for each in scope.unread() if not (readers and each is stand_in)])
    nodes = [*model.graph.node[:position], *new.model.graph.node, *model.graph.node[position:]]
    graph = onnx.GraphProto(name="g", node=nodes, value_info=model.graph.value_info)
    for field in ("input", "output", "initializer"):
        getattr(graph, field).extend([*getattr(model.graph, field), *getattr(new.model.graph, field)])
    whole = scope.model(graph)
    whole.functions.extend(model.functions)
    return replace(seed, model=whole, feeds={**(seed.feeds or {}), **(new.feeds or {})})


def as_seed(case: Case, kernels: Kernels) -> Case | None:
    """Any small case in a form that the build loads, or None if it lacks the opset or a kernel."""
    model = copy_of(case.model)
    model.ir_version = ir_version(opsets(model).get("", 1))
    fits = opsets(model).get("", 0) <= kernels.build.max_opset
    return Case(model, case.feeds) if fits and kernels.support(case.serialized, lambda: model) else None
