"""Walks a model as the reference does, and notes at which nodes ORT may rightly fail, and which subgraphs never ran."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.dtypes import onnx_dtype
from ortfuzz.generators.operators import entry_for
from ortfuzz.generators.operators.node import Limit, Wiring
from ortfuzz.generators.protos import domain_of
from ortfuzz.generators.schema_rules import check_against
from ortfuzz.generators.signature import Signature, is_orts_own
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.oracles.reference.interpreter import Interpreter
from ortfuzz.oracles.reference.kernel import Undefined, Unevaluable, kept
from ortfuzz.oracles.reference.nodes import as_given
from ortfuzz.oracles.reference.tensor import Held, Tensor

Signatures = Mapping[tuple[str, str], Signature]
# A subgraph, by the node and the attribute that hold it, and so on outwards.
Path = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Caveat:
    """Why ORT may rightly fail at a node: it breaks a rule, meets a limit, or has no result that we know of.

    `position` is that of the main graph's node which it is, or is part of. A `dormant` node is in a subgraph that
    does not run. An `inherited` caveat is another node's, which leaves this one's inputs unknown. With no `node`, it
    is about the whole model.
    """

    reason: Exception | Limit
    node: onnx.NodeProto | None = None
    position: int = 0
    shapes: tuple[Shape, ...] = ()
    dormant: bool = False
    inherited: bool = False

    @property
    def is_ignorance(self) -> bool:
        """Whether it says only that we lack something."""
        return isinstance(self.reason, Unevaluable) and not isinstance(self.reason, Undefined)

    def __str__(self) -> str:
        if self.node is None:
            return str(self.reason)
        reason = str(self.reason).removeprefix(f"{self.node.op_type}: ")
        inputs = f", with inputs of shape {', '.join(str(list(each)) for each in self.shapes)}" if self.shapes else ""
        where = ", in a subgraph that does not run" if self.dormant else ""
        return f"{self.node.op_type}: {reason} (at {label(self.node)!r}{inputs}{where})"


def label(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), ""))


class Inspector(Interpreter):
    """It goes on past a node that breaks a rule. `signatures` are a build's.

    ORT checks every subgraph when it loads, and makes its kernels. So `at_load`, those that do not run are walked too.
    """

    def __init__(self, case: Case, window_extra: int, signatures: Signatures, *, at_load: bool = False) -> None:
        super().__init__(case, window_extra)
        self._at_load = at_load
        self._signatures, self._positions = signatures, _positions(case.model.graph, self._graph)
        self._wired = _wired(case, self._graph)
        self._open: list[onnx.NodeProto] = []
        self._path: Path = ()
        self._dormant, self._position = False, 0
        self._caveats: dict[tuple[Path, bool, str, str], Caveat] = {}
        self._entered: set[Path] = set()
        self.evaluation = self.evaluate()

    @property
    def caveats(self) -> list[Caveat]:
        # A branch that one trip of a loop leaves out, another may take.
        return [each for (path, *_), each in self._caveats.items() if not (each.dormant and path in self._entered)]

    @property
    def idle(self) -> list[Path]:
        """The subgraphs that are not known to have run."""
        return [path for path in _paths(self._graph, ()) if path not in self._entered]

    def _results(self, node: onnx.NodeProto, operands: list[Held], outer: Mapping[str, Held]) -> list[Held]:
        if not self._open:
            self._position = self._positions.get(tuple(node.output), 0)
        unknown = next((held for held in operands if isinstance(held, Unevaluable)), None)
        before, gaps = len(self._evaluation.gaps), self._evaluation.gaps
        self._open.append(node)
        try:
            results = super()._results(node, operands, outer)
        except InvalidGraph as error:
            gaps.append(kept(error))
            results = [Unevaluable(str(error))] * len(node.output)
        if self._at_load:
            self._enter_the_idle(node, operands, outer)
        self._open.pop()
        # A gap is noted at the innermost node that has it.
        reasons: list[Exception | Limit] = [*gaps[before:], *([] if unknown else self._rules(node, operands))]
        del gaps[before:]
        shapes = tuple(held.values.shape for held in operands if isinstance(held, Tensor))
        for reason in reasons:
            caveat = Caveat(reason, node, self._position, shapes, self._dormant, unknown is not None)
            self._caveats.setdefault((self._path, self._dormant, label(node), str(reason)), caveat)
        return results

    def _rules(self, node: onnx.NodeProto, operands: list[Held]) -> Iterator[Exception | Limit]:
        """What the node's schema and its operator's entry say, beyond the rules that the reference checks."""
        key, opset = (domain_of(node), node.op_type), self._opsets.get(domain_of(node), 1)
        given = as_given(node, opset, operands)
        given.wiring = Wiring(
            *(frozenset(at for at, e in enumerate(node.input) if e in names) for names in self._wired)
        )
        # An entry may name the inputs of an operator that only ORT has a schema for.
        signature = given.signature = given.signature or self._signatures.get(key)
        try:
            if signature:
                check_against(signature, node, [onnx_dtype(e.dtype) if isinstance(e, Tensor) else 0 for e in operands])
            given.check()
        except InvalidGraph as error:
            yield InvalidGraph(f"{node.op_type}: {str(error).removeprefix(f'{node.op_type}: ')}")
            return
        yield from given.limits
        if given.complete and _reads_a_random_value(node, opset, operands):
            yield Undefined("one of its rules is about a value that is random")
        if is_orts_own(node) and not given.complete:
            yield Unevaluable(f"ortfuzz states no rules for {'this form of ' if entry_for(*key) else ''}{node.op_type}")

    def _enter(self, outer: Mapping[str, Held], graph: onnx.GraphProto, arguments: Sequence[Held]) -> list[Held]:
        node, before = self._open[-1], self._path
        self._path += tuple((label(node), each.name) for each in node.attribute if _is_graph(each) and each.g is graph)
        if not self._dormant:
            self._entered.add(self._path)
        try:
            return super()._enter(outer, graph, arguments)
        finally:
            self._path = before

    def _enter_the_idle(self, node: onnx.NodeProto, operands: list[Held], outer: Mapping[str, Held]) -> None:
        was_dormant, gaps = self._dormant, len(self._evaluation.gaps)
        self._dormant = True
        for attribute in filter(_is_graph, node.attribute):
            if (*self._path, (label(node), attribute.name)) not in self._entered:
                with contextlib.suppress(Unevaluable, InvalidGraph):
                    self._enter(outer, attribute.g, _first_arguments(node, operands, attribute.g))
        self._dormant = was_dormant
        del self._evaluation.gaps[gaps:]


def _reads_a_random_value(node: onnx.NodeProto, opset: int, operands: list[Held]) -> bool:
    """The reference's draw may keep a rule that ORT's draw breaks."""
    random = [slot for slot, each in enumerate(operands) if isinstance(each, Tensor) and each.arbitrary]
    if not random:
        return False
    blind = as_given(node, opset, operands)
    blind.forget(random)
    blind.check()
    return not blind.complete


def _wired(case: Case, graph: onnx.GraphProto) -> tuple[set[str], set[str], set[str]]:
    """The names of the values for each field of `Wiring`."""
    fed = {each.name for each in graph.input}
    fed.update(name for node in graph.node if node.op_type != "Constant" for name in node.output if name)
    shapes = {each.name: each.type.tensor_type.shape.dim for each in graph.input}
    unsized = {name for name, sizes in shapes.items() if not (sizes and all(e.HasField("dim_value") for e in sizes))}
    return fed, unsized, {carry.input for carry in case.settings.carries if carry.shared}


def _first_arguments(node: onnx.NodeProto, operands: list[Held], body: onnx.GraphProto) -> list[Held]:
    if node.op_type == "Loop":
        return [Tensor.of(np.array(0, np.int64)), Tensor.of(np.array(True)), *operands[2:]]
    return [Unevaluable(f"nothing is known of {each.name!r}") for each in body.input]


def _paths(graph: onnx.GraphProto, outer: Path) -> Iterator[Path]:
    for node in graph.node:
        for attribute in filter(_is_graph, node.attribute):
            yield (path := (*outer, (label(node), attribute.name)))
            yield from _paths(attribute.g, path)


def _positions(original: onnx.GraphProto, inlined: onnx.GraphProto) -> dict[tuple[str, ...], int]:
    """By its outputs, where each node stood before functions were inlined. A body ends with its call's outputs."""
    written = {name: at for at, node in enumerate(original.node) for name in node.output if name}
    positions, position = {}, len(original.node) - 1
    for node in reversed(inlined.node):
        position = next((written[name] for name in node.output if name in written), position)
        positions[tuple(node.output)] = position
    return positions


def _is_graph(attribute: onnx.AttributeProto) -> bool:
    return attribute.type == onnx.AttributeProto.GRAPH
