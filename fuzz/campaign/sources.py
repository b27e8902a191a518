"""Puts together the sources that a plan asks for."""

import difflib
from collections.abc import Collection, Sequence
from functools import partial

from ortfuzz.fuzz.campaign import placement
from ortfuzz.fuzz.campaign.node_tests import node_tests, node_tests_folder
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.screening import screen_of
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.examine.probes import kernels_of
from ortfuzz.generators.case import Case
from ortfuzz.generators.catalog import Catalog
from ortfuzz.generators.drafting.kernels import Kernels
from ortfuzz.generators.drafting.splicing import as_seed
from ortfuzz.generators.graph_source import GraphSource, Seed
from ortfuzz.generators.mixed_source import MixedSource, Rota
from ortfuzz.generators.mlas import uses_mlas
from ortfuzz.generators.operator_source import Aim, OperatorSource
from ortfuzz.generators.operators import Key, key_of, name_of
from ortfuzz.generators.pattern_source import PatternSource
from ortfuzz.generators.patterns import Pattern
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.scripted_source import ScriptedSource, Stretches
from ortfuzz.generators.source import Source
from ortfuzz.generators.switches import Switches

PATTERNS, OPERATORS, GRAPHS = "patterns", "operators", "graphs"
# The order in which they take turns. A graph costs several times what a single node does, and three in four of the
# operators' cases only give other inputs to the model before them.
_TURNS = (PATTERNS, *[OPERATORS] * 7, GRAPHS, *[OPERATORS] * 7, PATTERNS, *[OPERATORS] * 15)
# Those that patterns get on top, where optimizers are aimed at beside something else.
_PATTERN_TURNS = 15
# Patterns give most of their bugs in their first cases, so a run that names no source starts with them.
_OPENING = ((PATTERNS,) * 7 + (OPERATORS,)) * 4
# The share of each one's cases that take a step.
_SCRIPTED = {PATTERNS: 0.08, OPERATORS: 0.2, GRAPHS: 0.3}
_STRETCHED = 0.06
_LARGEST_SEED = 1 << 16


def _named(plan: Plan) -> set[str]:
    """The sources that the plan's options name or imply."""
    implied = {
        PATTERNS: {*plan.generators} - {*_SCRIPTED} or plan.optimizers or (plan.extracted and not plan.generators),
        OPERATORS: plan.operators and GRAPHS not in plan.generators,
    }
    return {name for name in _SCRIPTED if name in plan.generators or implied.get(name)}


def _rota(plan: Plan) -> Rota[str]:
    if wanted := _named(plan):
        turns = (*_TURNS, *[PATTERNS] * _PATTERN_TURNS) if plan.optimizers and len(wanted) > 1 else _TURNS
        return Rota([name for name in turns if name in wanted])
    return (
        Rota(_TURNS)
        if plan.seeds or plan.files or plan.runtime.aims or plan.runtime.build.emulator
        else Rota(_TURNS, _OPENING)
    )


def prepare(plan: Plan) -> None:
    """Fill the cache with what the sources need, so that a first run does not spend its budget on that."""
    if GRAPHS in _rota(plan).cycle:
        node_tests_folder()
    if plan.runtime.aims and OPERATORS in _rota(plan).cycle:
        with Examiner(screen_of(plan.runtime) or plan.runtime, plan.limits) as examiner:
            aimed_operators(plan, examiner)


def aimed_operators(plan: Plan, examiner: Examiner) -> dict[str, list[str]]:
    """For each provider whose kernels are under test, those of its operators that are drawn as single nodes."""
    if OPERATORS not in _rota(plan).cycle:
        return {name: [] for name in plan.runtime.aims}
    keys = list(dict.fromkeys(_operators(plan, kernels_of([examiner]))))
    return {name: placement.operators_on(examiner, name, keys) for name in plan.runtime.aims}


def source_for(plan: Plan, examiners: Sequence[Examiner]) -> MixedSource:
    """The first examiner's is the build under test. A kernel that only another's has is tried too."""
    library, kernels = plan.library(), kernels_of(examiners)
    kernels.favoured = plan.types
    families = {each.family for each in library.values()}
    _check_names("generator", plan.generators, {*_SCRIPTED, *library, *families})
    _check_names("optimizer", plan.optimizers, {name for each in library.values() for name in each.optimizers})
    keys, named = _operators(plan, kernels), {*plan.generators} - {*_SCRIPTED}
    rota = _rota(plan)

    def catalog(patterns: dict[str, Pattern], chainable: Collection[str] | None = None) -> Catalog:
        return Catalog(kernels.build, lambda model: any(e.has_kernel(model) for e in examiners), patterns, chainable)

    sources: dict[str, Source] = {}
    if PATTERNS in rota.cycle:
        names = () if PATTERNS in plan.generators else named or {each.name for each in plan.extracted}
        chosen = [name for name, each in library.items() if not names or not {name, each.family}.isdisjoint(names)]
        sources[PATTERNS] = _patterns(plan, catalog(library, chosen if named else None), chosen)
    if OPERATORS in rota.cycle:
        sources[OPERATORS] = _operator_source(plan, examiners[0], kernels, keys)
    if GRAPHS in rota.cycle:
        users = {each.name: each for each in (*plan.extracted, *plan.seeds)}
        seeds = {
            "grown pattern": _seeds_of(catalog({k: v for k, v in library.items() if k not in users and not v.sealed})),
            "grown node test": _node_tests(kernels),
            "grown model": _seeds_of(catalog(users)),
        }
        sources[GRAPHS] = GraphSource(kernels, seeds, keys)
    gpu = plan.runtime.on_gpu
    switches = Switches(plan.runtime.switches, plan.switches)
    stretches = {
        OPERATORS: Stretches(_STRETCHED / (4 if plan.runtime.build.emulator else 1), plan.limits.memory if gpu else 0)
    }
    scripted: dict[str, Source] = {
        name: ScriptedSource(source, _SCRIPTED[name], gpu=gpu, stretches=stretches.get(name), switches=switches)
        for name, source in sources.items()
    }
    return MixedSource(rota.mapped(scripted.__getitem__))


def _operator_source(plan: Plan, examiner: Examiner, kernels: Kernels, keys: list[Key]) -> OperatorSource:
    """Where a provider's kernels are under test, a node that falls back to the host would test nothing."""
    if not (aims := plan.runtime.aims):
        return OperatorSource(kernels, keys or kernels.candidates())
    aimed = sorted({key_of(name) for names in aimed_operators(plan, examiner).values() for name in names})
    variants = {option: ops for name in aims for option, ops in plan.runtime.provider(name).variants.items()}
    aim = Aim({*aimed}, partial(placement.may_test, examiner, aims), variants)
    unlisted = placement.unlisted(examiner.runtime)
    unlisted.favoured = plan.types
    return OperatorSource(unlisted, keys or aimed, aim)


def _operators(plan: Plan, kernels: Kernels) -> list[Key]:
    """A bare name that the default domain lacks stands for the operator of that name in any other."""
    keys, known = [], kernels.candidates() if plan.operators else []
    for name in plan.operators:
        found = [key for key in known if key == key_of(name)] or [key for key in known if key[1] == name]
        if not found:
            close = difflib.get_close_matches(name, list(map(name_of, known)), 1)
            raise BadInput(
                f"{plan.runtime.name} has no operator {name!r}" + "".join(f"; did you mean {e!r}?" for e in close)
            )
        keys += found
    if plan.runtime.build.emulator and not keys:
        # Emulation is slow, and the other kernels are the same on every processor.
        return [key for key in kernels.candidates() if uses_mlas(name_of(key))]
    return keys


def _patterns(plan: Plan, catalog: Catalog, names: Collection[str]) -> Source:
    wanted = [
        pattern
        for pattern in catalog.library.values()
        if pattern.name in names
        if not plan.optimizers or {*pattern.optimizers} & {*plan.optimizers}
        if catalog.case(Recipe(pattern.name))
    ]
    if not wanted:
        raise BadInput(f"{plan.runtime.name} supports none of the patterns asked for, so there is nothing to test")
    weights = {each.name: 1 if each.cuda_only and plan.runtime.why_off else each.weight for each in wanted}
    return PatternSource(catalog, [name for name, weight in weights.items() for _ in range(weight)])


def _seeds_of(catalog: Catalog) -> dict[str, Seed]:
    def case(name: str, seed: int) -> Case | None:
        return catalog.case(Recipe(name, (), seed))

    return {name: partial(case, name) for name in catalog.library}


def _node_tests(kernels: Kernels) -> dict[str, Seed]:
    def case(test: Case, _: int) -> Case | None:
        return as_seed(test, kernels) if len(test.serialized) < _LARGEST_SEED else None

    return {name: partial(case, test) for name, test in node_tests().items() if "expanded" not in name}


def _check_names(what: str, given: tuple[str, ...], known: set[str]) -> None:
    for name in given:
        if name not in known:
            raise BadInput(f"there is no {what} {name!r}. There are: {', '.join(sorted(known))}")
