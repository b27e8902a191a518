"""Which of a kernel's twists tell its causes apart, and which operators share the code that the others reach."""

import re
from collections.abc import Collection

from ortfuzz.generators.drafting.data import FLAVOURS

EMPTY, CONTROL_FLOW = "zero size", "control flow"
# ORT handles the shapes, attributes and slots of each family in one place. Their arithmetic is their own.
_FAMILIES = {
    "the reductions": re.compile(r"Reduce\w+|Arg(Max|Min)"),
    "the skip normalizations": re.compile(r"Skip\w*LayerNormalization"),
    "the Gemms": re.compile(r"(Fused)?Gemm"),
    "the tree ensembles": re.compile(r"TreeEnsemble(Classifier|Regressor)"),
    "the convolutions": re.compile(r"(Fused|Nhwc|QLinear)?Conv|ConvInteger"),
    "the pools": re.compile(r"(Global|Nhwc)?(Max|Average|Lp)Pool"),
    "the recurrent layers": re.compile(r"RNN|GRU|(Attn|DynamicQuantize)?LSTM"),
}
# These share arithmetic too, or all their work. It takes the same conditions to tell that two of them share a bug.
_KIN = {
    CONTROL_FLOW: re.compile(r"If|Loop|Scan|SequenceMap"),
    "the trees": re.compile(r"TreeEnsemble\w*"),
    "the extrema": re.compile(r"(Reduce)?(Max|Min)|Clip"),
    "the variadic operators": re.compile(r"Max|Min|Sum|Mean"),
    "the conversions": re.compile(r"Cast(Like)?|QuantizeLinear"),
    "the quantized sums and products": re.compile(r"QLinear(Add|Mul)"),
    "the integer products": re.compile(r"QLinearMatMul|QGemm|MatMulInteger(ToFloat)?|DynamicQuantizeMatMul"),
    "the random draws": re.compile(r"Random(Normal|Uniform)(Like)?"),
}


def corner(themes: Collection[str]) -> str | None:
    """An empty tensor has no values, so a bug that takes one is not the bug that takes special values."""
    corners = [name for name, own in (("empty", {EMPTY}), ("values", FLAVOURS)) if not own.isdisjoint(themes)]
    return corners[0] if len(corners) == 1 else None


def family(operator: str, themes: Collection[str]) -> str | None:
    """The operator's, if the themes are about what a family shares."""
    shared = themes and FLAVOURS.isdisjoint(themes) and not any(theme.startswith("dtype ") for theme in themes)
    return next((name for name, members in _FAMILIES.items() if shared and members.fullmatch(operator)), None)


def families(operator: str) -> list[str]:
    return [name for name, members in (_FAMILIES | _KIN).items() if members.fullmatch(operator)]
