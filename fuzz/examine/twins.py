"""Twins of a case: other cases that must give its results, and so are witnesses where there is no reference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import BFLOAT16, DOUBLE, FLOAT, FLOAT16, dtype_name, is_float, numpy_dtype
from ortfuzz.generators.protos import all_nodes, copy_of, fed_inputs
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Feeds, tensors_of

_MAX_NODES = 16
_MAX_BYTES = 1 << 20
# Before this IR version, every initializer has to be an input too.
_CONSTANTS_SINCE = 4

_OTHER_TYPE = {FLOAT16: FLOAT, BFLOAT16: FLOAT, FLOAT: DOUBLE, DOUBLE: FLOAT}
_NAMES_A_TYPE = {"to", "dtype", "output_dtype"}
_HOLDS_A_TYPE = (onnx.AttributeProto.TENSOR, onnx.AttributeProto.SPARSE_TENSOR, onnx.AttributeProto.GRAPH)
# Outside this range, a square overflows or vanishes in one type and not in another.
_MODERATE = {FLOAT16: (0.0, 128.0), BFLOAT16: (1e-15, 1e15), FLOAT: (1e-15, 1e15), DOUBLE: (1e-15, 1e15)}


class Batched(NamedTuple):
    """From this `rank` of the first input on, axis 0 of these inputs and of every output holds independent rows."""

    slots: tuple[int, ...] = (0,)
    rank: int = 2


_BATCHED = {
    **dict.fromkeys(
        ["Binarizer", "Imputer", "LinearClassifier", "LinearRegressor", "Normalizer", "Scaler", "SVMClassifier"],
        Batched(),
    ),
    **dict.fromkeys(["SVMRegressor", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"], Batched()),
    **dict.fromkeys(["CDist", "MatMulBnb4", "MatMulFpQ4", "MatMulNBits", "TfIdfVectorizer"], Batched()),
    **dict.fromkeys(["BiasGelu", "FastGelu", "QuickGelu", "QLinearLeakyRelu", "QLinearSigmoid"], Batched()),
    **dict.fromkeys(["Conv", "ConvInteger", "ConvTranspose", "ConvTransposeWithDynamicPads"], Batched(rank=3)),
    **dict.fromkeys(["AveragePool", "GlobalLpPool", "LpPool", "NhwcMaxPool", "QLinearConv"], Batched(rank=3)),
    **dict.fromkeys(["QLinearAveragePool", "QLinearGlobalAveragePool", "Col2Im", "LRN"], Batched(rank=3)),
    **dict.fromkeys(["Det", "Inverse", "GroupNormalization", "InstanceNormalization"], Batched(rank=3)),
    **dict.fromkeys(["MoE", "QMoE", "GridSample"], Batched((0, 1))),
    "DeformConv": Batched((0, 2, 4), 3),
    "FusedConv": Batched((0, 3), 3),
}


class Twin(NamedTuple):
    """`joined` makes the outputs of `cases` into what the original should give."""

    witness: str
    cases: Sequence[Case]
    joined: Callable[[Sequence[Feeds]], Feeds] = lambda outputs: outputs[0]


def is_small(case: Case) -> bool:
    return not case.path and len(case.model.graph.node) <= _MAX_NODES and case.nbytes <= _MAX_BYTES


def twins_of(case: Case) -> Iterator[Twin]:
    """Those that share least code with the case come first."""
    # This attribute lets a kernel trade precision for speed, on some of its paths and not on others.
    inexact = any(a.name == "accuracy_level" and a.i > 1 for node in all_nodes(case.model) for a in node.attribute)
    if not (inexact or case.settings.carries or case.model.graph.sparse_initializer):
        yield from filter(None, (make(case) for make in (_in_another_type, _in_halves, _with_constants, _all_fed)))


def _with_constants(case: Case) -> Twin | None:
    """A kernel may pack a constant operand at load, and then take another path."""
    tensors = tensors_of(case.feeds)
    names = [each.name for each in fed_inputs(case.model.graph) if each.type.HasField("tensor_type")]
    if not names or case.model.ir_version < _CONSTANTS_SINCE:
        return None
    model = copy_of(case.model)
    del model.graph.input[:]
    model.graph.input.extend(each for each in case.model.graph.input if each.name not in names)
    model.graph.initializer.extend(numpy_helper.from_array(tensors[name], name) for name in names)
    feeds = {name: value for name, value in (case.feeds or {}).items() if name not in names}
    return Twin("the same case with its inputs made constant", [Case(model, feeds, case.settings)])


def _all_fed(case: Case) -> Twin | None:
    if not case.model.graph.initializer:
        return None
    return Twin("the same case with its constants fed", [_remade(case, {})])


def _operands(case: Case) -> dict[str, Array]:
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in case.model.graph.initializer}
    return {**weights, **tensors_of(case.feeds)}


def _remade(case: Case, changed: dict[str, Array], constants: Sequence[str] = ()) -> Case:
    """With other values for some operands. Every tensor that is not among `constants` is fed."""
    model, operands = copy_of(case.model), {**_operands(case), **changed}
    graph, fed = model.graph, {name: array for name, array in operands.items() if name not in constants}
    del graph.input[:], graph.initializer[:]
    graph.input.extend(each for each in case.model.graph.input if each.name not in operands)
    graph.input.extend(TensorType.of(array).declare(name) for name, array in fed.items())
    graph.initializer.extend(numpy_helper.from_array(operands[name], name) for name in constants)
    others = {name: value for name, value in (case.feeds or {}).items() if name not in operands}
    return Case(model, {**others, **fed}, case.settings)


def _constants(case: Case) -> list[str]:
    inputs = {each.name for each in case.model.graph.input}
    return [tensor.name for tensor in case.model.graph.initializer if tensor.name not in inputs]


def _only_node(case: Case) -> onnx.NodeProto | None:
    """If the model is one operator on tensors."""
    graph = case.model.graph
    plain = all(each.type.HasField("tensor_type") for each in (*graph.input, *graph.output))
    return graph.node[0] if plain and len(graph.node) == 1 and not case.model.functions else None


def _in_another_type(case: Case) -> Twin | None:
    """Of one node only: between nodes, each type rounds in its own way."""
    node = _only_node(case)
    if node is None or any(each.name in _NAMES_A_TYPE or each.type in _HOLDS_A_TYPE for each in node.attribute):
        return None
    floats = {name: array for name, array in _operands(case).items() if is_float(array.dtype)}
    old = next((each for each in _OTHER_TYPE if any(x.dtype == numpy_dtype(each) for x in floats.values())), None)
    if old is None or not all(_is_moderate(array, old) for array in floats.values()):
        return None
    new, old_dtype = _OTHER_TYPE[old], numpy_dtype(old)
    changed = {name: array.astype(numpy_dtype(new)) for name, array in floats.items() if array.dtype == old_dtype}
    twin = _remade(case, changed, _constants(case))
    del twin.model.graph.value_info[:]
    retyped = {each.name for each in case.model.graph.output if each.type.tensor_type.elem_type == old}
    for output in twin.model.graph.output:
        # The operator decides which outputs follow its inputs' type.
        if output.name in retyped:
            output.ClearField("type")

    def rounded(outputs: Sequence[Feeds]) -> Feeds:
        results = tensors_of(outputs[0])
        with np.errstate(over="ignore"):
            narrowed = {name: results[name].astype(old_dtype) for name in retyped & results.keys()}
        # Each type overflows at its own point, and has its own stand-in for infinity.
        beyond = {name for name, array in narrowed.items() if not np.isfinite(array).all()}
        return {name: array for name, array in (results | narrowed).items() if name not in beyond}

    return Twin(f"the same case in {dtype_name(new)}", [twin], rounded)


def _is_moderate(array: Array, dtype: int) -> bool:
    sizes, (least, most) = np.abs(array.astype(np.float64)), _MODERATE[dtype]
    return bool(((sizes == 0) | ((sizes >= least) & (sizes <= most))).all())


def _in_halves(case: Case) -> Twin | None:
    """The first row of a batch alone, and then the others."""
    node = _only_node(case)
    if node is None or (rule := _BATCHED.get(node.op_type)) is None:
        return None
    operands = _operands(case)
    batched = {name for slot, name in enumerate(node.input) if name and slot in rule.slots}
    whole = {name for slot, name in enumerate(node.input) if slot not in rule.slots}
    if not node.input or not node.input[0] or batched & whole or operands[node.input[0]].ndim < rule.rank:
        return None
    rows = len(operands[node.input[0]])
    if rows < 2 or any(operands[name].shape[:1] != (rows,) for name in batched):
        return None
    cases = [
        _remade(case, {name: operands[name][part] for name in batched}, _constants(case))
        for part in (slice(1), slice(1, None))
    ]
    for graph in (each.model.graph for each in cases):
        del graph.value_info[:]
        for output in graph.output:
            output.type.tensor_type.ClearField("shape")

    def stacked(outputs: Sequence[Feeds]) -> Feeds:
        first, rest = map(tensors_of, outputs)
        fitting = [name for name in node.output if name in first and _are_rows(first[name], rest[name], rows)]
        return {name: np.concatenate([first[name], rest[name]]) for name in fitting}

    return Twin("the same batch run in parts", cases, stacked)


def _are_rows(first: Array, rest: Array, rows: int) -> bool:
    return first.shape[:1] == (1,) and rest.shape == (rows - 1, *first.shape[1:])


def without_steps(case: Case) -> Case:
    return replace(case, settings=replace(case.settings, steps=()))
