"""The examiners of one driver, by what each is for."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.screening import screen_of
from ortfuzz.fuzz.examine.contrast import Contrasting
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.runtime import Runtime, open_runtime


class Examiners:
    """In a plain run on the host, one examiner searches, confirms and rechecks, and the others are None.

    `searching` runs the cases that are drawn. With a baseline it sees only what that is spared, as `confirming` does.
    `confirming` has its workers restarted. On a GPU, the searching one has loaded kernels for seconds, and stays.
    `rechecking` says whether a stored crasher shows, which does not depend on a baseline.
    `screen` is dry CUDA, where the build is on a GPU. `quicker` is that, or the build without emulation.
    """

    def __init__(self, plan: Plan, slot: int) -> None:
        runtime, limits = plan.runtime.in_a_campaign(), plan.limits
        self.baseline = Examiner(plan.baseline, limits, slot) if plan.baseline else None

        def under_test(runtime: Runtime) -> Examiner:
            if self.baseline is None:
                return Examiner(runtime, limits, slot)
            return Contrasting(runtime, limits, slot, self.baseline, is_older=not plan.seeks_fixes)

        self.searching = under_test(runtime.in_a_campaign(shortcuts=True))
        self.confirming = under_test(runtime) if runtime.on_gpu else self.searching
        self.rechecking = Examiner(runtime, limits, slot, self.baseline) if self.baseline else self.confirming
        self.screen = Examiner(dry, limits) if (dry := screen_of(runtime)) else None
        native = None if self.baseline else runtime.build.native
        self.quicker = Examiner(open_runtime(native, "off"), limits) if native else self.screen

    @property
    def contrast(self) -> Contrasting | None:
        return self.confirming if isinstance(self.confirming, Contrasting) else None

    @property
    def cheapest(self) -> Examiner:
        return self.screen or self.searching

    @property
    def exploring(self) -> list[Examiner]:
        """Those that a batch goes through."""
        return [self.screen, self.searching] if self.screen else [self.searching]

    @property
    def sessions(self) -> int:
        return sum(each.harness.sessions for each in self.exploring)

    @property
    def distinct(self) -> set[Examiner]:
        return {*filter(None, (*self.exploring, self.confirming, self.rechecking, self.baseline, self.quicker))}

    @contextmanager
    def impatient(self, when: bool = True) -> Iterator[None]:
        with ExitStack() as stack:
            for each in self.distinct:
                stack.enter_context(each.impatient(when))
            yield

    @contextmanager
    def until(self, is_over: Callable[[], bool]) -> Iterator[None]:
        with self.searching.harness.until(is_over), self.cheapest.harness.until(is_over):
            yield
