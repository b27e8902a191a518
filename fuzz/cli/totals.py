"""Tells the user what a campaign has covered."""

from typing import Any

from ortfuzz.fuzz.campaign.campaign import Campaign
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.store.history import in_order
from ortfuzz.fuzz.system import quoted
from ortfuzz.oracles.workspace import has_workspace_options


def show_totals(output: Output, campaign: Campaign, totals: dict[str, Any], *, verbose: bool) -> None:
    """What was tested, what was found, and what to do next. The forms and files that were asked about always show."""
    output.say(campaign.plan.runtime.summary())
    output.say(
        f"Tested {totals['cases']:,} cases in {totals['seconds']:.0f} s with seed {totals['seed']}: "
        f"{len(totals['operators_tested'])} of {len(totals['operators_known'])} operators, and "
        f"{len(totals['optimizers_fired'])} of {len(totals['optimizers_known'])} optimizers. "
        f"{totals['valid_cases'] / max(totals['cases'], 1):.1%} were valid."
    )
    _show_aims(output, totals)
    if verbose:
        _show_details(output, campaign, totals)
    elif discarded := sum(totals["discarded"].values()):
        output.say(f"Failures that were known, or no bugs: {discarded:,}. --verbose gives the reasons.")
    if campaign.interrupted:
        output.say("Stopped early. --resume goes on from here.")
    show_pending(output, totals["pending_sightings"])
    new, root = [entry for entry in in_order(campaign.entries.values()) if entry.alarming], campaign.store.root
    nothing = "Nothing new so far." if totals["pending_sightings"] else "Nothing new."
    closing = f"{len(new)} new or regressed, in {root}." if new else nothing
    if met := sum(entry.met and not entry.alarming for entry in campaign.entries.values()):
        closing += f" {met} known from the catalogue, saved in {root}."
    output.say(closing, "bold")
    if new and (path := new[0].crasher.path):
        output.say(f"Next: read {path / 'README.md'}, or run `ortfuzz report {quoted(root)}` for a page of them all.")


def show_pending(output: Output, count: int) -> None:
    if count:
        output.say(f"Sightings not yet looked into: {count:,}. They are kept in the store for the next run.", "bold")


def _show_aims(output: Output, totals: dict[str, Any]) -> None:
    for name, own in totals["providers"].items():
        share = f"{len(own['operators_tested'])} of its {len(own['operators_known'])} operators"
        output.say(f"On {name.upper()}: {own['cases']:,} cases were placed there, and {share} were run and judged")
    for name, groups in totals["operator_forms"].items():
        output.say(f"{name} was tested with")
        for group, forms in groups.items():
            output.say(f"  {group}: {', '.join(forms) or 'none'}")
    for file, counts in totals["source_files"].items():
        output.say(f"{file}: {_share(counts)} ran")


def _show_details(output: Output, campaign: Campaign, totals: dict[str, Any]) -> None:
    runtime = campaign.plan.runtime
    on_cuda = "" if runtime.cuda == "off" else f", {totals['cuda_cases']:,} placed on CUDA"
    output.say(
        f"{totals['sessions']:,} sessions; {totals['unsupported_cases']:,} cases unsupported, "
        f"{totals['unjudged_cases']:,} unjudged, {totals['loaded_only_cases']:,} only loaded{on_cuda}"
    )
    if totals["operators_not_valid"]:
        output.say(f"No case that the build takes could be made for: {', '.join(totals['operators_not_valid'])}")
    if totals["optimizers_missed"] and not campaign.plan.operators:
        output.say(f"Never fired: {', '.join(totals['optimizers_missed'])}")
    if totals["dry_runs"]:
        output.say(f"Dry runs ended at: {', '.join(f'{where} ({n:,})' for where, n in totals['dry_runs'].items())}")
    if totals["gqa_backends"]:
        output.say(f"GQA backends that ran: {', '.join(f'{name} ({n})' for name, n in totals['gqa_backends'].items())}")
    if runtime.cuda != "off" and not has_workspace_options(runtime.capabilities.version.release):
        output.say("Workspace contract: not applicable, since this build lacks its options")
    output.discarded(totals["discarded"])
    if totals["blocks_known"]:
        output.say(f"{_share(totals)} of ORT's code are reached, {totals['blocks_new']:,} of them for the first time")
    if totals["sightings_taken_up"]:
        output.say(f"Sightings that earlier runs left, and that were looked into: {totals['sightings_taken_up']:,}")


def _share(counts: dict[str, int]) -> str:
    reached, known = counts["blocks_reached"], counts["blocks_known"]
    return f"{reached:,} of {known:,} blocks ({reached / known:.1%})"
