"""Counts the blocks of ORT's code that a campaign meets."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ortfuzz.fuzz.campaign.focus import Focus, files_matching
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tracing import Trace
from ortfuzz.fuzz.errors import Unavailable
from ortfuzz.fuzz.harness.breakpoints import helper_library
from ortfuzz.fuzz.store.coverage import Coverage
from ortfuzz.fuzz.system import IS_LINUX_X86
from ortfuzz.generators.recipe import Recipe

UNCOUNTED: dict[str, Any] = {"blocks_reached": 0, "blocks_known": 0, "blocks_new": 0, "source_files": {}}


class Blocks:
    """`coverage` has those of the store's earlier runs too. There is a `focus` if the plan names files."""

    def __init__(self, plan: Plan, stored: Coverage | None) -> None:
        self._code = code = plan.runtime.code_map()
        self.coverage = Coverage(plan.runtime.name, code.digest, code.spans, code.none()).plus(stored)
        self.focus = Focus(code, plan.files) if plan.files else None
        self._met, self._reached_before = code.none(), self.coverage.count

    def meet(self, trace: Trace, recipes: Sequence[Recipe]) -> list[Recipe]:
        """Returns those that are the first in this run to meet some block of the focus."""
        finds = []
        for recipe, blocks in zip(recipes, trace.by_case, strict=False):
            if self.focus and (self.focus.blocks[blocks] & ~self._met[blocks]).any():
                finds.append(recipe)
                self.focus.finds[recipe.pattern] += 1
            self._met[blocks] = True
        self._met[trace.blocks] = self.coverage.reached[trace.blocks] = True
        return finds

    def by_file(self) -> dict[str, tuple[int, int]]:
        """Those that this run has met, and all."""
        return self.coverage.by_file(self._met)

    def summary(self) -> dict[str, Any]:
        reached, ran = self.coverage.count, self.by_file() if self.focus else {}
        return {
            "blocks_reached": reached,
            "blocks_known": self._code.size,
            "blocks_new": reached - self._reached_before,
            "source_files": {
                file: {"blocks_reached": ran[file][0], "blocks_known": ran[file][1]}
                for file in (self.focus.files if self.focus else ())
            },
        }


def with_coverage(plan: Plan) -> Plan:
    """The plan with coverage, if the build's blocks can be found. That fills the cache before the budget starts."""
    try:
        helper_library()
        code = plan.runtime.code_map()
    except Unavailable as error:
        go_without(plan, str(error))
        return plan
    files_matching(code, plan.files)
    return replace(plan, coverage=True)


def go_without(plan: Plan, reason: str) -> None:
    if plan.files:
        raise Unavailable(f"--source needs coverage, which does not work here: {reason}")
    expected = plan.runtime.build.emulator or not IS_LINUX_X86
    logging.getLogger(__name__).log(
        logging.DEBUG if expected else logging.WARNING, "going on without coverage: %s", reason
    )
