"""Which of a kernel's twists tell its causes apart, and which operators share the code that the others reach."""

import re
from collections.abc import Collection

from ortfuzz.generators.drafting.data import FLAVOURS

EMPTY = "zero size"
# ORT handles the shapes, attributes and slots of each family in one place. Their arithmetic is their own.
_FAMILIES = {
    "the reductions": re.compile(r"Reduce\w+|Arg(Max|Min)"),
    "the skip normalizations": re.compile(r"Skip\w*LayerNormalization"),
    "the Gemms": re.compile(r"(Fused)?Gemm"),
    "the tree ensembles": re.compile(r"TreeEnsemble(Classifier|Regressor)"),
}


def corner(themes: Collection[str]) -> str | None:
    """An empty tensor has no values, so a bug that takes one is not the bug that takes special values."""
    corners = [name for name, own in (("empty", {EMPTY}), ("values", FLAVOURS)) if not own.isdisjoint(themes)]
    return corners[0] if len(corners) == 1 else None


def family(operator: str, themes: Collection[str]) -> str | None:
    """The operator's, if the themes are about what a family shares."""
    shared = themes and FLAVOURS.isdisjoint(themes) and not any(theme.startswith("dtype ") for theme in themes)
    return next((name for name, members in _FAMILIES.items() if shared and members.fullmatch(operator)), None)
