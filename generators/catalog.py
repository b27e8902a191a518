"""Builds recipes into valid graphs for one build of ORT."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from ortfuzz.generators.builder import Builder, Knob, Value
from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.dtypes import FLOATS, dtype_name, dtype_named
from ortfuzz.generators.graph import Graph
from ortfuzz.generators.lowering import to_case
from ortfuzz.generators.patterns import Pattern
from ortfuzz.generators.recipe import Note, Recipe, Twist
from ortfuzz.generators.twists import twist_kinds
from ortfuzz.generators.validator import KernelProbe, Validator, checker_error

# The kinds of twist that are choices within a pattern, with their shares of the draws.
KNOB_WEIGHTS = {"option": 14, "dtype": 14, "opset": 4, "size": 14, "empty": 8, "rank": 5, "chain": 8}

_OLDEST_OPSET = 11
_LONGEST_CHAIN = 3


class _Link(NamedTuple):
    """A chained pattern `follows` the output before it, or else reads the first input."""

    follows: bool
    shares_weights: bool


_LINKS = {
    "follows": _Link(follows=True, shares_weights=False),
    "shares the input": _Link(follows=False, shares_weights=False),
    "shares the input and the weights": _Link(follows=False, shares_weights=True),
    "follows with the same weights": _Link(follows=True, shares_weights=True),
}


@dataclass(frozen=True, eq=False)
class Draft:
    """A valid graph. `notes` has the theme and the words for each twist that took effect.

    `handed_on` is the value that a chained pattern takes as its input.
    """

    pattern: Pattern
    graph: Graph
    knobs: Mapping[str, Knob]
    notes: dict[Twist, Note]
    handed_on: Value | None = None
    offers: dict[str, list[Twist]] = field(default_factory=dict)

    def recipe(self, seed: int) -> Recipe:
        return Recipe(self.pattern.name, tuple(self.notes), seed)

    @property
    def themes(self) -> tuple[str, ...]:
        return tuple(sorted({theme for theme, _ in self.notes.values()} - {""}))

    @property
    def words(self) -> list[str]:
        """What the twists that name a cause do, or else what the others do."""
        # Each change to a constant or a shape spells all of it out, so the last one says it all.
        latest = {
            twist[:2] if twist.kind in ("constant", "broadcast", "axis") else twist: note
            for twist, note in self.notes.items()
        }
        return [says for theme, says in latest.values() if theme or not self.themes]


class Catalog:
    """The patterns that a build supports. If `chainable` is given, only those are chained onto another."""

    def __init__(
        self,
        capabilities: Capabilities,
        probe: KernelProbe,
        library: Mapping[str, Pattern],
        chainable: Collection[str] | None = None,
    ) -> None:
        self.capabilities = capabilities
        self.library = {name: found for name, found in library.items() if capabilities.since(found.since)}
        self.opsets = range(_OLDEST_OPSET, capabilities.max_opset + 1)
        self._validator = Validator(capabilities, probe)
        self._chainable = [
            name
            for name, found in self.library.items()
            if not (found.sealed or found.config or found.family == "carved")
            if chainable is None or name in chainable
        ]
        self._draft = lru_cache(maxsize=400)(self._try_draft)
        self._chain_knob = lru_cache(32)(self._make_chain_knob)

    def draft(self, recipe: Recipe) -> Draft | None:
        """None if the graph would be invalid. A twist whose site is gone is left out of the draft."""
        if recipe.pattern not in self.library:
            return None
        knobs = sorted((twist for twist in recipe.twists if twist.kind in KNOB_WEIGHTS), key=lambda twist: twist.where)
        return self._draft(
            recipe.pattern, (*knobs, *(twist for twist in recipe.twists if twist.kind not in KNOB_WEIGHTS))
        )

    def case(self, recipe: Recipe) -> Case | None:
        """None unless the model passes the validator and onnx's full checker."""
        draft = self.draft(recipe)
        if draft is None:
            return None
        case = to_case(draft.graph, recipe.seed)
        return case if draft.graph.has_ort_only_node or checker_error(case.serialized) is None else None

    def second_pattern_alone(self, recipe: Recipe) -> Recipe | None:
        """The chained pattern by itself, with its own twists, and with the input that the first pattern gave it."""
        draft = self.draft(recipe)
        if draft is None or draft.handed_on is None:
            return None
        following = next(twist.how[0] for twist in draft.notes if twist[:2] == ("chain", "then"))
        value, rank = draft.handed_on, len(draft.handed_on.shape)
        own = [
            Twist("opset", "opset", draft.graph.opset),
            Twist("dtype", "dtype", dtype_name(value.dtype)),
            Twist("rank", "rank", rank),
        ]
        own += [Twist("size", f"axis {axis - rank}", size) for axis, size in enumerate(value.shape)]
        own += [
            twist._replace(where=twist.where.removeprefix("next."))
            for twist in draft.notes
            if twist.where.startswith("next.") or twist.kind not in KNOB_WEIGHTS
        ]
        return Recipe(following, tuple(own), recipe.seed)

    def in_default_type(self, recipe: Recipe) -> Recipe | None:
        """The recipe without its choice of element type. A scalar's name holds its type, so twists on one follow it."""
        chosen = next((twist for twist in recipe.twists if twist.kind == "dtype"), None)
        if chosen is None:
            return None
        scalar, default = rf"^(c[-+.e\d]+)_{dtype_named(chosen.how)}(?=_|$)", self.library[recipe.pattern].dtypes[0]
        rest = recipe.without([chosen]).twists
        return recipe._replace(
            twists=tuple(twist._replace(where=re.sub(scalar, rf"\1_{default}", twist.where)) for twist in rest)
        )

    def offers(self, draft: Draft, kind: str) -> list[Twist]:
        """The twists of one kind that could be added to a draft."""
        if kind not in draft.offers:
            if kind in KNOB_WEIGHTS:
                taken = {twist.where for twist in draft.notes if twist.kind == kind}
                knobs = [(name, knob) for name, knob in draft.knobs.items() if knob.kind == kind and name not in taken]
                sites: Any = [(name, choice) for name, knob in knobs for choice in knob.choices[1:]]
            else:
                sites = () if draft.pattern.sealed else twist_kinds()[kind].sites(draft.graph, self.capabilities)
            draft.offers[kind] = [Twist(kind, where, how) for where, how in sites]
        return draft.offers[kind]

    def _make_chain_knob(self, first: str) -> Knob:
        # A repeat of the same pattern is the likeliest neighbour in a real model, so it is offered often.
        names = [*self._chainable, *[first] * (len(self._chainable) // 3)]
        choices = [(name, how) for name in names for how in ("follows", "follows", "shares the input")]
        if first in names:
            choices += [(first, how) for how, link in _LINKS.items() if link.shares_weights] * max(len(names) // 4, 1)
        return Knob("chain", (None, *choices), "", "the pattern {0[0]} {0[1]}")

    def _try_draft(self, name: str, twists: tuple[Twist, ...]) -> Draft | None:
        try:
            if not twists or twists[-1].kind in KNOB_WEIGHTS:
                draft = self._from_pattern(self.library[name], twists)
            else:
                before, last = self._draft(name, twists[:-1]), twists[-1]
                if before is None or last.kind not in twist_kinds() or last not in self.offers(before, last.kind):
                    return before
                graph, theme, says = twist_kinds()[last.kind].apply(before.graph, last.where, last.how)
                notes = {**before.notes, last: Note(theme, says)}
                draft = Draft(before.pattern, graph.pruned(), before.knobs, notes, before.handed_on)
            self._validator.check(draft.graph)
        except InvalidGraph:
            return None
        return draft

    def _from_pattern(self, pattern: Pattern, twists: Sequence[Twist]) -> Draft:
        g = Builder(self.capabilities, {twist.where: twist.how for twist in twists})
        default = min(pattern.opset, self.opsets[-1])
        opsets = (default, *(each for each in self.opsets if each != default))
        g.opset = g.knob("opset", Knob("opset", opsets, "", "the opset is {}", common=True))
        dtypes = tuple(map(dtype_name, pattern.dtypes))
        g.dtype = dtype_named(g.knob("dtype", Knob("dtype", dtypes, "dtype {}", "the data is {}")))
        g.configure(config=pattern.config)
        outputs, handed_on = _make(pattern, g), None
        for _ in range(0 if pattern.sealed else _LONGEST_CHAIN - 1):
            chosen = g.knob("then", self._chain_knob(pattern.name))
            if chosen is None:
                break
            following, link = self.library.get(chosen[0]), _LINKS[chosen[1]]
            source = outputs.pop(0) if link.follows else g.first_input
            if not (source and following and g.dtype in following.dtypes):
                raise InvalidGraph("the patterns do not fit together")
            handed_on = handed_on or source
            g.continue_from(source, sharing=link.shares_weights)
            outputs = _make(following, g) + outputs
        used = [t for t in twists if t.where in g.knobs and t.how in g.knobs[t.where].choices[1:]]
        notes = {twist: _note(g.knobs[twist.where], twist) for twist in used}
        return Draft(pattern, g.finish(outputs), g.knobs, notes, handed_on)


def _make(pattern: Pattern, g: Builder) -> list[Value]:
    try:
        made = pattern.make(g)
    except (IndexError, ValueError, ZeroDivisionError) as error:
        # A pattern unpacks its input's shape without checking it, so that it reads like its graph.
        raise InvalidGraph(f"{pattern.name} does not fit this shape: {error}") from error
    g.require(made, "the pattern has no outputs at this size")
    return [made] if isinstance(made, Value) else list(made)


def _note(knob: Knob, twist: Twist) -> Note:
    theme = knob.theme.format(twist.how)
    if knob.kind == "size" and twist.how == 0:
        theme = "zero size"
    elif knob.kind == "dtype" and dtype_named(twist.how) not in FLOATS:
        theme = "dtype integer or string"
    return Note(theme, knob.says.format(twist.how))
