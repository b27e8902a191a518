"""Einsum, with random equations."""

import re
from collections.abc import Mapping, Sequence

from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.moving import shuffled
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Axes, Form, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape

# An ellipsis is one character here, so that a term is a string of labels.
_DOTS = "."
_LETTERS = "ijkaZ"
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def _drawn_term(n: Node, slot: int, *, dotted: bool) -> str:
    letters = _LETTERS[: n.choose(f"letters for term {slot}", 3, 3, 4, 5)]
    labels = shuffled(n, f"term {slot} label", letters)[: n.choose(f"term {slot} length", 2, 2, 2, 1, 1, 3, 3, 4, 0)]
    if labels and n.rarely(f"term {slot} has a diagonal", 5):
        for at in range(n.choose(f"term {slot} repeats", 1, 1, 1, 2)):
            repeated = n.choose(f"term {slot} repeated label {at}", *labels)
            labels.insert(n.choose(f"term {slot} place of repeat {at}", *range(len(labels) + 1)), repeated)
    if dotted and n.choose(f"term {slot} has the ellipsis", True, True, True, False):
        labels.insert(n.choose(f"term {slot} place of the ellipsis", 0, *range(len(labels) + 1)), _DOTS)
    return "".join(labels)


def _drawn_equation(n: Node, count: int) -> str:
    dotted = n.choose("with an ellipsis", False, False, True)
    equation = ",".join(_drawn_term(n, slot, dotted=dotted) for slot in range(count))
    if n.choose("with an explicit output", True, True, True, False) or not equation:
        labels = sorted(set(equation) - {","})
        kept = [each for each in labels if each == _DOTS or n.choose(f"{each} is kept", True, True, False)]
        equation += "->" + "".join(shuffled(n, "output label", kept))
    if n.rarely("with spaces", 12):
        equation = equation.replace(",", " , ").replace("->", " -> ")
    return equation.replace(_DOTS, "...")


def _form(n: Node, slot: int, term: str, sizes: Mapping[str, int], batch: Shape) -> Form:
    stretched = {each for each in sorted(set(term) - {_DOTS}) if n.rarely(f"{each} is 1 in term {slot}")}
    items: list[Size | Axes] = []
    for label in term:
        if label == _DOTS:
            drawn = [n.choose(f"term {slot} batch {at}", size, size, 1) for at, size in enumerate(batch)]
            items += [*map(drawn_as, drawn), Axes(most=0)]
        else:
            items.append(drawn_as(1 if label in stretched else sizes[label]))
    return tuple(items)


def _labelled(term: str, shape: Shape) -> list[tuple[str, int]]:
    """Each axis with its label. Those of an ellipsis are numbered."""
    before, dots, after = term.partition(_DOTS)
    numbered = [f"{_DOTS}{at}" for at in range(len(shape) - len(before + after)) if dots]
    return list(zip([*before, *numbered, *after], shape, strict=True))


def _sizes(n: Node, terms: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    """Of each label. A size of 1 broadcasts, but not within one term."""
    spans = {len(shape) - len(term) + 1 for term, shape in zip(terms, shapes, strict=True) if _DOTS in term}
    n.require(len(spans - {0}) <= 1, "each ellipsis must stand for the same number of axes")
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        axes = _labelled(term, shape)
        n.require(len(set(axes)) == len(dict(axes)), "the axes of a diagonal must have one size")
        for label, size in axes:
            n.require(size == 1 or sizes.get(label, 1) in (1, size), "the axes of one label must have one size")
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    return sizes


@operator("Einsum", specials=Specials.OVERFLOW_OPEN, weight=24)
def einsum(n: Node) -> None:
    slots = n.variadic(2, 2, 2, 1, 1, 3)
    left, arrow, right = n.argument("equation", _drawn_equation(n, len(slots))).replace(" ", "").partition("->")
    n.require(all(map(_TERM.fullmatch, [*left.split(","), right])), "a term has letters, and at most one ellipsis")
    terms, output = left.replace("...", _DOTS).split(","), right.replace("...", _DOTS)
    n.require(len(terms) == len(slots), "there must be a term for each input")
    labels = "".join(terms)
    n.require(len(set(output)) == len(output), "the output must not repeat a label")
    n.require(set(output) <= {*labels, _DOTS}, "the output's labels must be among the inputs'")
    letters = sorted(set(labels) - {_DOTS})
    # With no axis drawn for it, as in a check, the form of an ellipsis takes any number.
    span = n.choose("axes of the ellipsis", 0, 1, 1, 1, 2, 2, 3) if _DOTS in labels else 0
    drawn = n.shape("the labels", (ANY,) * (len(letters) + span))
    by_letter, batch = dict(zip(letters, drawn, strict=False)), drawn[len(letters) :]
    shapes = [n.tensor(slot, _form(n, slot, term, by_letter, batch)) for slot, term in zip(slots, terms, strict=True)]
    sizes = _sizes(n, terms, shapes)
    if not arrow:
        output = _DOTS + "".join(each for each in letters if labels.count(each) == 1)
    n.output(0, tuple(sizes[name] for label in output for name in sorted(sizes) if name.startswith(label)))
