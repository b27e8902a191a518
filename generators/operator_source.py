"""One node of any operator, as a source of cases. A case's kind is the operator's name."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ortfuzz.generators.case import Case
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.drafting.control_flow import CONSTRUCTS
from ortfuzz.generators.drafting.growth import Grower
from ortfuzz.generators.drafting.kernels import Kernels
from ortfuzz.generators.drafting.scope import CONSTANT, DECLARATIONS, Scope
from ortfuzz.generators.drafting.source import DraftingSource
from ortfuzz.generators.operators import Key, entry_for, key_of, name_of

# The default domain's opset for an operator of another.
_USUAL_OPSET = 17
_CONSTRUCT_WEIGHT = 12
_OPEN_SIZES = 7
# ORT compiles these once for each type, and each copy has many paths. They go on reaching new code the longest.
_MANY_COPIES = frozenset(
    """Add BitShift BitwiseAnd BitwiseOr BitwiseXor CumProd DeformConv DequantizeLinear Div Einsum Equal Expand
    GatherBlockQuantized LabelEncoder LessOrEqual Max MaxPool MelWeightMatrix Min Mod MoE Mul OneHot PagedAttention Pow
    QMoE QuantizeLinear ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Resize ReverseSequence ScatterElements Sub
    Sum TopK Unique Upsample Where""".split()
)


class Aim(NamedTuple):
    """Of a provider's `operators`, only cases that are `placed` are drawn. Some get one of its `variants`."""

    operators: Collection[Key] = ()
    placed: Callable[[Case], bool] = bool
    variants: Mapping[str, Sequence[str]] = {}


class OperatorSource(DraftingSource):
    def __init__(self, kernels: Kernels, keys: Sequence[Key], aim: Aim | None = None) -> None:
        super().__init__([name_of(key) for key in keys for _ in range(weight(kernels, key))])
        self.kernels, self._grower = kernels, Grower(kernels)
        self._aim = aim or Aim()

    def is_wanted(self, kind: str, case: Case) -> bool:
        return key_of(kind) not in self._aim.operators or self._aim.placed(case)

    def make(self, kind: str, choices: Choices) -> Case:
        key = key_of(kind)
        opsets = [_USUAL_OPSET] if key[0] else self.kernels.opsets(key) or [_USUAL_OPSET]
        opset = choices.pick("opset", "opset", [*opsets[:1] * (len(opsets) // 2), *opsets])
        scope = Scope(self.kernels, opset)
        self._grower.add(scope, choices, kind, "")
        # With no weight to fix them, sizes that are left open can change from one run of a session to the next.
        can_change = choices.sizes and not any(
            form == CONSTANT and held.operand.shape[1:] for held, _, form in scope.leaves
        )
        declarations = DECLARATIONS[:1] * 2 + DECLARATIONS + DECLARATIONS[-1:] * (_OPEN_SIZES if can_change else 0)
        sizes = choices.pick("declared", "sizes", declarations, "{} sizes")
        if sizes != DECLARATIONS[-1]:
            choices.sizes.clear()
        case = scope.case(scope.unread(), sizes)
        variants = [option for option, ops in self._aim.variants.items() if key[1] in ops]
        option = choices.pick("backend", "option", ["", *variants], "{}") if variants else ""
        name, _, value = option.partition("=")
        return replace(case, settings=replace(case.settings, cuda_options={name: value})) if option else case


def weight(kernels: Kernels, key: Key) -> int:
    """An operator with more inputs and attributes has more forms to try."""
    entry, signature = entry_for(*key), kernels.signature(key, kernels.opsets(key)[0])
    assert signature
    if entry is None:
        return _CONSTRUCT_WEIGHT if name_of(key) in CONSTRUCTS else 1
    forms = entry.weight or min(len(signature.inputs) + len(signature.attributes), 8) + 1
    return forms * (3 if key[1] in _MANY_COPIES else 1)
