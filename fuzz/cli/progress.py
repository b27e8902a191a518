"""Shows a campaign as it runs: a live display on a terminal, plain lines elsewhere."""

import time
from contextlib import nullcontext

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from ortfuzz.fuzz.campaign.campaign import Budget, Campaign
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.signals import stopping_on_signals

_PLAIN_SECONDS = 10


def run_watched(output: Output, budget: Budget, campaign: Campaign) -> None:
    """A signal winds it up."""
    live = Live(console=output.progress, auto_refresh=False, transient=True) if output.progress.is_terminal else None
    with stopping_on_signals(campaign.interrupt), live or nullcontext():
        campaign.run(_Display(output, budget, live).update)


class _Display:
    def __init__(self, output: Output, budget: Budget, live: Live | None) -> None:
        self._output, self._budget, self._live = output, budget, live
        self._announced: set[str] = set()
        self._shown_at = 0.0

    def update(self, campaign: Campaign) -> None:
        for cause, entry in campaign.entries.items():
            if (entry.alarming or entry.met) and cause not in self._announced:
                self._announced.add(cause)
                self._output.note(f"{entry.state}: {entry.crasher.finding.title}")
        tally, seconds = campaign.progress.tally, campaign.seconds
        if not tally.cases or time.time() - self._shown_at < (0.2 if self._live else _PLAIN_SECONDS):
            return
        self._shown_at = time.time()
        known = {*campaign.plan.runtime.transformer_order, *tally.fired}
        blocks = f"{campaign.blocks_reached:,} blocks, " if campaign.blocks_reached else ""
        line = (
            f"{seconds:.0f} s: {tally.cases:,} cases, {tally.cases / seconds:.0f}/s, "
            f"{tally.valid / tally.cases:.1%} valid, "
            f"{len(tally.fired)} of {len(known)} optimizers fired, {blocks}{len(self._announced)} findings"
        )
        if self._live is None:
            self._output.note(line)
            return
        done = max(seconds / (self._budget.seconds or float("inf")), tally.cases / (self._budget.cases or float("inf")))
        self._live.update(Group(ProgressBar(1, done, width=60), Text(f"\n{line}")), refresh=True)
