"""Draws the nodes that hold a graph: If, Loop, Scan, SequenceMap, and calls of a model's own functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.drafting.data import drawn_data
from ortfuzz.generators.drafting.scope import CONSTANT, FED, Held, Scope, tensor_held
from ortfuzz.generators.drafting.sizes import drawn_shape
from ortfuzz.generators.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, INT32, INT64, STRING, dtype_name, dtype_named
from ortfuzz.generators.operators.node import Operand, Wanted
from ortfuzz.generators.operators.shapes import ANY_SHAPE, Axes, Form, Size, fits
from ortfuzz.generators.protos import reads
from ortfuzz.generators.value import Value

FUNCTION = "function"
_DOMAIN = "local"
_DTYPES = tuple(map(dtype_name, (FLOAT, FLOAT, FLOAT, INT64, INT32, FLOAT16, DOUBLE, BOOL, STRING)))
_SMALL = Size(most=9)

# Adds at most so many nodes to a scope, with names that start with a stem.
Grow = Callable[[Scope, Choices, str, int], None]


@dataclass
class Site:
    """Where a node is being drawn."""

    scope: Scope
    choices: Choices
    stem: str
    grow: Grow

    def flag(self, name: str, one_in: int = 2) -> bool:
        return self.choices.pick("option", name, (*[False] * (one_in - 1), True), name)

    def number(self, name: str, *choices: int) -> int:
        chosen = self.choices.pick("option", name, choices)
        if not chosen:
            self.choices.rename(name, f"no {name}")
        return chosen

    def since(self, opset: int) -> None:
        if self.scope.opsets[""] < opset:
            raise InvalidGraph("the opset is too old")

    def parameter(self, name: str, value: object) -> str:
        form = self.choices.pick("form", f"{name} form", (FED, CONSTANT), f"{{}} {name}")
        return self.scope.constant(self.stem + name, np.array(value), form).name

    def tensor(self, name: str, form: Form = ANY_SHAPE) -> Held:
        """One of the graph's if there is one, and sometimes a new one."""
        fitting = {e.name: e for e in reversed(self.scope.pool) if e.static and fits(e.operand.shape, form)}
        if chosen := self.choices.pick("edge", f"{name} from", [*fitting, ""]):
            return fitting[chosen]
        dtype = dtype_named(self.choices.pick("dtype", f"{name} type", _DTYPES, "dtype {}"))
        return self.fresh(self.scope, name, dtype, drawn_shape(self.choices, name, form))

    def fresh(self, scope: Scope, name: str, dtype: int, shape: tuple[int, ...]) -> Held:
        return scope.constant(self.stem + name, drawn_data(self.choices, name, dtype, shape, Wanted([])), FED)

    def body(self, name: str, inputs: Sequence[Held] = ()) -> "Body":
        body = Body(self, name, inputs)
        self.grow(body.scope, self.choices.within(f"{name} "), f"{self.stem}{name}_", 3)
        return body

    def emit(self, op: str, inputs: Sequence[str], results: Sequence[Held], **attributes: object) -> None:
        """`results` give the types of its outputs. One of several may go unnamed."""
        if not results:
            raise InvalidGraph("a node needs an output")
        slots = [*[None] * 6 * len(results), *range(len(results))] if len(results) > 1 and op == "Loop" else [None]
        unnamed = self.choices.pick("slot", "unnamed output", slots, "absent slot")
        names = ["" if at == unnamed else self.scope.name(f"{self.stem}y{at or ''}") for at in range(len(results))]
        outputs = [_like(each, name) for name, each in zip(names, results, strict=True) if name]
        self.scope.add(helper.make_node(op, inputs, names, **attributes), outputs)  # type: ignore[arg-type]


def _like(held: Held, name: str) -> Held:
    return Held(name, held.type, held.operand._replace(array=None))


class Body:
    """A subgraph under construction. `inputs` are its formal ones."""

    def __init__(self, site: Site, name: str, inputs: Sequence[Held]) -> None:
        self._site, self._name, self._first_leaf = site, name, len(site.scope.leaves)
        self.scope = site.scope.inner()
        self.inputs = [_like(each, self.scope.name(f"{site.stem}{name}_in{at}")) for at, each in enumerate(inputs)]
        self.scope.pool += self.inputs

    def results(self, *, static: bool = True) -> list[Held]:
        return [each for each in self.scope.unread() if each.static or not static][-2:]

    def matching(self, wanted: Held) -> Held:
        """The last value that it computes with the type and shape of `wanted`, or else `wanted` itself."""
        own = (each for each in reversed(self.scope.computed) if each.type == wanted.type)
        return next((each for each in own if each.operand.shape == wanted.operand.shape), wanted)

    def node(self, op: str, like: Held, *inputs: Held) -> Held:
        result = _like(like, self.scope.name(f"{self._site.stem}{self._name}_{op}"))
        self.scope.add(helper.make_node(op, [each.name for each in inputs], [result.name]), [result])
        return result

    def graph(self, outputs: Sequence[Held]) -> onnx.GraphProto:
        returned: list[Held] = []
        for held in outputs:
            own = held.name in {each.name for each in self.scope.computed} - {each.name for each in returned}
            returned.append(held if own else self.node("Identity", held, held))
        inputs, results = ([each.declared() for each in side] for side in (self.inputs, returned))
        return helper.make_graph(self.scope.nodes, self._name, inputs, results, self._own_weights())

    def _own_weights(self) -> list[onnx.TensorProto]:
        leaves = self.scope.leaves
        own = [at for at in range(self._first_leaf, len(leaves)) if leaves[at].form == CONSTANT]
        if not own or not self._site.flag(f"{self._name} holds its weights"):
            return []
        for at in own:
            leaves[at] = leaves[at]._replace(form="")
        return [numpy_helper.from_array(np.asarray(leaves[at].value), leaves[at].held.name) for at in own]


def _if(site: Site) -> None:
    taken = not site.flag("the else branch is taken")
    condition = site.parameter("cond", [taken] if site.flag("cond has an axis", 4) else taken)
    fallback, then = site.tensor("x"), site.body("then")
    ours = then.results(static=site.scope.opsets[""] < 13) or [fallback]
    then_branch, other = then.graph(ours), site.body("else")
    theirs = [other.matching(each) for each in ours]
    for at, each in enumerate(theirs):
        if each is ours[at]:
            if not each.static:
                raise InvalidGraph("the branches must agree in their types")
            theirs[at] = site.fresh(other.scope, f"else{at}", each.operand.dtype, each.operand.shape)
    site.emit("If", [condition], ours if taken else theirs, then_branch=then_branch, else_branch=other.graph(theirs))


def _stacked(held: Held, length: int, axis: int = 0) -> Held:
    shape = held.operand.shape
    return tensor_held("", held.operand.dtype, (*shape[:axis], length, *shape[axis:]))


def _loop(site: Site) -> None:
    site.since(11)
    trips = site.number("trips", 2, 1, 3, 5, 0)
    bound = site.choices.pick("option", "bound", ("M", "M and cond", "cond", "a false cond"), "ended by {}")
    carried = [site.tensor(f"carried{at}") for at in range(site.number("carried values", 1, 1, 2, 0))]
    limit = "" if bound == "cond" else site.parameter("M", np.int64(trips))
    goes = trips > 0 and bound != "a false cond"
    condition = "" if bound == "M" else site.parameter("cond", goes)
    body = site.body("body", [tensor_held("", INT64, ()), tensor_held("", BOOL, ()), *carried])
    trip, going, *states = body.inputs
    scans = body.results()[: site.number("scan outputs", 1, 2, 0)]
    states = [body.matching(each) for each in states]
    if bound == "cond":
        going = body.node("Less", going, trip, body.scope.constant(f"{site.stem}last", np.array(trips - 1, np.int64)))
    results = [*carried, *(_stacked(each, trips * goes) for each in scans)]
    site.emit(
        "Loop", [limit, condition, *(e.name for e in carried)], results, body=body.graph([going, *states, *scans])
    )


def _scan(site: Site) -> None:
    site.since(11)
    first = site.tensor("x", (Axes(1, each=_SMALL),))
    rank = len(first.operand.shape)
    axis = site.choices.pick(
        "attribute", "scan_input_axes", [*range(rank), *range(-rank, 0)], "attribute scan_input_axes"
    )
    length = first.operand.shape[axis]
    if length > 64:
        raise InvalidGraph("a Scan must be short")
    inputs = [first, *([site.tensor("x1", (length, Axes(most=2)))] if site.flag("it scans two inputs") else [])]
    axes = [axis, 0][: len(inputs)]
    carried = [site.tensor(f"state{at}") for at in range(site.number("states", 1, 2, 0))]
    rows = [
        tensor_held("", e.operand.dtype, np.delete(e.operand.shape, at).tolist())
        for e, at in zip(inputs, axes, strict=True)
    ]
    body = site.body("body", [*carried, *rows])
    scans = (body.results() or body.inputs[-1:])[: site.number("scan outputs", 1, 2, 0)]
    states = [body.matching(each) for each in body.inputs[: len(carried)]]
    last = site.flag("it stacks on the last axis", 3)
    attributes = {
        "scan_input_axes": axes if axis else None,
        "scan_input_directions": [1, 0][: len(inputs)] if site.flag("it reads backwards", 3) else None,
        "scan_output_axes": [-1] * len(scans) if last and scans else None,
        "scan_output_directions": [1] * len(scans) if scans and site.flag("it writes backwards", 3) else None,
    }
    results = [*carried, *(_stacked(each, length, len(each.operand.shape) * last) for each in scans)]
    names, graph = [each.name for each in (*carried, *inputs)], body.graph([*states, *scans])
    site.emit("Scan", names, results, body=graph, num_scan_inputs=len(inputs), **attributes)


def _sequence_map(site: Site) -> None:
    site.since(17)
    item, length = site.tensor("x"), site.number("length", 2, 1, 3)
    dtype, shape = item.operand.dtype, item.operand.shape
    if site.flag("its sequence is fed"):
        items: Value = [drawn_data(site.choices, f"x{at}", dtype, shape, Wanted([])) for at in range(length)]
        sequence = site.scope.leaf(f"{site.stem}items", f"seq({item.type})", items, FED).name
    else:
        others = [site.fresh(site.scope, f"x{at}", dtype, shape) for at in range(1, length)]
        sequence = site.scope.name(f"{site.stem}items")
        site.scope.add(helper.make_node("SequenceConstruct", [each.name for each in (item, *others)], [sequence]))
    extra = [site.tensor("extra")] if site.flag("it has a tensor input") else []
    body = site.body("body", [item, *extra])
    results = body.results() or body.inputs[:1]
    mapped = [Held("", f"seq({e.type})", Operand(e.operand.dtype, items=(e.operand.shape,) * length)) for e in results]
    site.emit("SequenceMap", [sequence, *(each.name for each in extra)], mapped, body=body.graph(results))


def _call(site: Site) -> None:
    scope, body = site.scope, site.body("f")
    results, nodes = body.results(static=False), body.scope.nodes
    own = {name for node in nodes for name in node.output}
    arguments = list(dict.fromkeys(name for node in nodes for name in reads(node) if name not in own))
    scope.opsets[_DOMAIN] = 1
    imports, name = [helper.make_opsetid(*item) for item in scope.opsets.items()], scope.name(f"{site.stem}f")
    scope.functions.append(helper.make_function(_DOMAIN, name, arguments, [e.name for e in results], nodes, imports))
    for _ in range(1 + site.flag("it is called twice")):
        site.emit(name, arguments, results, domain=_DOMAIN)


CONSTRUCTS: dict[str, Callable[[Site], None]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
    FUNCTION: _call,
}
