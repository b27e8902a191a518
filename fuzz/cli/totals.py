"""Tells the user what a campaign has covered."""

from typing import Any

from ortfuzz.fuzz.campaign.campaign import Campaign
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.oracles.workspace import has_workspace_options


def show_totals(output: Output, campaign: Campaign, totals: dict[str, Any]) -> None:
    runtime = campaign.plan.runtime
    cases, new = totals["cases"], sum(entry.alarming for entry in campaign.entries.values())
    output.say(runtime.summary())
    output.say(
        f"{cases:,} cases and {totals['sessions']:,} sessions in {totals['seconds']:.0f} s, seed {totals['seed']}: "
        f"{totals['valid_cases'] / max(cases, 1):.1%} valid, {totals['unsupported_cases']:,} unsupported, "
        f"{totals['unjudged_cases']:,} unjudged, {totals['loaded_only_cases']:,} only loaded"
        + f", {totals['cuda_cases']:,} placed on CUDA"
        * (runtime.cuda != "off")
    )
    _show_operators(output, totals)
    output.say(f"{len(totals['optimizers_fired'])} of {len(totals['optimizers_known'])} optimizers fired")
    if totals["optimizers_missed"] and not campaign.plan.operators:
        output.say(f"Never fired: {', '.join(totals['optimizers_missed'])}")
    if totals["dry_runs"]:
        output.say(f"Dry runs ended at: {', '.join(f'{where} ({n:,})' for where, n in totals['dry_runs'].items())}")
    if totals["gqa_backends"]:
        output.say(f"GQA backends that ran: {', '.join(f'{name} ({n})' for name, n in totals['gqa_backends'].items())}")
    if runtime.cuda != "off" and not has_workspace_options(runtime.capabilities.version.release):
        output.say("Workspace contract: not applicable, since this build lacks its options")
    output.discarded(totals["discarded"])
    _show_blocks(output, totals)
    if campaign.interrupted:
        output.say("Stopped early. --resume goes on from here.")
    if totals["sightings_taken_up"]:
        output.say(f"Sightings that earlier runs left, and that were looked into: {totals['sightings_taken_up']:,}")
    show_pending(output, totals["pending_sightings"])
    nothing = "Nothing new so far." if totals["pending_sightings"] else "Nothing new."
    closing = f"{new} new or regressed, in {campaign.store.root}." if new else nothing
    if met := sum(entry.met and not entry.alarming for entry in campaign.entries.values()):
        closing += f" {met} known from the catalogue, saved in {campaign.store.root}."
    output.say(closing, "bold")


def show_pending(output: Output, count: int) -> None:
    if count:
        output.say(f"Sightings not yet looked into: {count:,}. They are kept in the store for the next run.", "bold")


def _show_operators(output: Output, totals: dict[str, Any]) -> None:
    output.say(f"{len(totals['operators_tested'])} of {len(totals['operators_known'])} operators were run and judged")
    for name, own in totals["providers"].items():
        share = f"{len(own['operators_tested'])} of its {len(own['operators_known'])} operators"
        output.say(f"On {name.upper()}: {own['cases']:,} cases were placed there, and {share} were run and judged")
    if totals["operators_not_valid"]:
        output.say(f"No case that the build takes could be made for: {', '.join(totals['operators_not_valid'])}")
    for name, groups in totals["operator_forms"].items():
        output.say(f"{name} was tested with")
        for group, forms in groups.items():
            output.say(f"  {group}: {', '.join(forms) or 'none'}")


def _show_blocks(output: Output, totals: dict[str, Any]) -> None:
    def share(counts: dict[str, int]) -> str:
        reached, known = counts["blocks_reached"], counts["blocks_known"]
        return f"{reached:,} of {known:,} blocks ({reached / known:.1%})"

    if totals["blocks_known"]:
        output.say(f"{share(totals)} of ORT's code are reached, {totals['blocks_new']:,} of them for the first time")
    for file, counts in totals["source_files"].items():
        output.say(f"{file}: {share(counts)} ran")
