"""What `run` and `replay` do."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path

from ortfuzz.fuzz.campaign import checkpoint
from ortfuzz.fuzz.campaign.campaign import Budget, Campaign
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import LocalPool, Pool, cores
from ortfuzz.fuzz.campaign.replay import replay
from ortfuzz.fuzz.cli.output import Output, where
from ortfuzz.fuzz.cli.progress import CampaignDisplay
from ortfuzz.fuzz.cli.signals import stopping_on_signals
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.fuzz.store.crasher import is_crasher
from ortfuzz.fuzz.store.history import LISTING_ORDER, Entry, History, State
from ortfuzz.fuzz.store.store import Store, read_crashers, shipped_corpus
from ortfuzz.oracles.workspace import has_workspace_options


@contextlib.contextmanager
def _closing(pool: Pool) -> Iterator[Pool]:
    try:
        yield pool
    except BrokenProcessPool as error:
        raise OrtfuzzError(
            "a driver process was killed, perhaps for memory. What was found is saved; --resume goes on"
        ) from error
    finally:
        pool.close()


def run(
    output: Output,
    plan: Plan,
    store: Store,
    budget: Budget,
    make_pool: Callable[[Plan], Pool],
    *,
    seed: int | None,
    resume: bool,
) -> int:
    progress = checkpoint.load_progress(store, plan) if resume else None
    if progress and seed not in (None, progress.seed):
        progress = None
    plan = replace(plan, seed=progress.seed if progress else random.randrange(2**31) if seed is None else seed)
    output.note(f"seed {plan.seed}" + (f", resuming after {progress.tally.cases:,} cases" if progress else ""))
    # Ray reports a lost node on stdout, and a user's patterns may print. Neither belongs in the result.
    with contextlib.redirect_stdout(sys.stderr):
        plan.library()
        with _closing(make_pool(plan)) as pool:
            campaign = Campaign(plan, store, pool, budget, progress)
            with stopping_on_signals(campaign.interrupt), CampaignDisplay(output, budget) as display:
                campaign.run(display.update)
    summary, entries = campaign.summary(), list(campaign.entries.values())
    entries += [entry for entry in campaign.shipped if entry.alarming]
    _show_entries(output, entries)
    _show_totals(output, campaign)
    output.result({**summary, **_listing(entries)})
    if any(entry.alarming for entry in entries):
        return 1
    if not summary["valid_cases"]:
        output.note("error: no valid case was run, so nothing was tested")
        return 2
    return 0


def replay_folders(output: Output, runtime: Runtime, folders: Sequence[Path], default: Path, jobs: int | None) -> int:
    """Without `folders`: the default store, and the corpus that ships with ortfuzz."""
    for folder in folders:
        if not read_crashers(folder):
            raise BadInput(f"{folder} holds no crashers")
    entries: list[Entry] = []
    with _closing(LocalPool(Plan(runtime, 0), jobs or cores())) as pool:
        for folder in folders or [default]:
            store = Store(folder.absolute().parent if is_crasher(folder) else folder)
            crashers = read_crashers(folder) if is_crasher(folder) else store.crashers()
            crashers += [
                each for each in ([] if folders else shipped_corpus()) if each.id not in {c.id for c in crashers}
            ]
            history = History(store)
            entries += (replayed := replay(pool, crashers, history))
            try:
                history.record(runtime.name, [(entry.crasher.id, entry.state) for entry in replayed])
            except OrtfuzzError as error:
                output.note(f"warning: {error}; these results will not be remembered")
    _show_entries(output, entries)
    output.say(", ".join(f"{sum(entry.state is state for entry in entries)} {state}" for state in LISTING_ORDER[1:]))
    output.result({"build": runtime.name, "cuda": runtime.cuda, **_listing(entries)})
    if all(entry.state is State.SKIPPED for entry in entries):
        output.note("error: this build could test none of the crashers")
        return 2
    return int(any(entry.alarming for entry in entries))


def _listing(entries: Sequence[Entry]) -> dict[str, object]:
    """`findings` are those that show on this build."""
    absent = (State.FIXED, State.SKIPPED)
    return {
        "findings": [entry.summary() for entry in entries if entry.state not in absent],
        **{state.value: [entry.summary() for entry in entries if entry.state is state] for state in absent},
    }


def _show_entries(output: Output, entries: Sequence[Entry]) -> None:
    rows = []
    for entry in sorted(entries, key=lambda each: (LISTING_ORDER.index(each.state), each.crasher.finding.culprit)):
        crasher, summary = entry.crasher, entry.summary()
        remarks = [
            entry.detail[:120],
            "muted" * bool(crasher.record.muted),
            "lower confidence" * (summary["confidence"] == "low"),
        ]
        title = "".join([summary["title"], *(f" ({remark})" for remark in remarks if remark)])
        rows.append((entry.state, crasher.id, where(summary), len(crasher.case.serialized), title))
    if rows:
        output.table(("state", "id", "where", "bytes", "finding"), rows)
        output.say()


def _show_totals(output: Output, campaign: Campaign) -> None:
    totals, runtime = campaign.summary(), campaign.plan.runtime
    cases, new = totals["cases"], sum(entry.alarming for entry in campaign.entries.values())
    output.say(runtime.summary())
    output.say(
        f"{cases:,} cases and {totals['sessions']:,} sessions in {totals['seconds']:.0f} s, seed {totals['seed']}: "
        f"{totals['valid_cases'] / max(cases, 1):.1%} valid, {totals['unsupported_cases']:,} unsupported, "
        f"{totals['unjudged_cases']:,} unjudged, {totals['loaded_only_cases']:,} only loaded, "
        f"{totals['cuda_cases']:,} placed on CUDA"
    )
    output.say(f"{len(totals['optimizers_fired'])} of {len(totals['optimizers_known'])} optimizers fired")
    if totals["optimizers_missed"]:
        output.say(f"Never fired: {', '.join(totals['optimizers_missed'])}")
    if totals["gqa_backends"]:
        output.say(f"GQA backends that ran: {', '.join(f'{name} ({n})' for name, n in totals['gqa_backends'].items())}")
    if runtime.cuda != "off" and not has_workspace_options(runtime.capabilities.version.release):
        output.say("Workspace contract: not applicable, since this build lacks its options")
    if campaign.interrupted:
        output.say("Stopped early. --resume goes on from here.")
    output.say(f"{new} new or regressed, in {campaign.store.root}" if new else "Nothing new.", "bold")
