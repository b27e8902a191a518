"""What a campaign tested, as `--json` and the history give it."""

from typing import Any

from ortfuzz.fuzz.campaign import reach
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.generators.switches import undrawn


def totals(plan: Plan, tally: Tally, seconds: float) -> dict[str, Any]:
    runtime = plan.runtime
    known = list(dict.fromkeys(runtime.transformer_order))
    return {
        "build": runtime.name,
        "cuda": runtime.cuda,
        "device": runtime.device,
        "seed": plan.seed,
        "cases": tally.cases,
        "valid_cases": tally.valid,
        **{f"{name}_cases": tally.counts[name] for name in ("unjudged", "unsupported", "invalid", "redrawn", "refed")},
        "loaded_only_cases": tally.counts["loaded only"],
        "cuda_cases": tally.counts["on cuda"],
        "sessions": tally.counts["sessions"],
        "seconds": round(seconds, 2),
        "cases_digest": f"{tally.digest:016x}",
        "optimizers_fired": sorted(tally.fired),
        "optimizers_known": sorted({*known, *tally.fired}),
        "optimizers_missed": [name for name in known if name not in tally.fired],
        "providers": reach.by_provider(tally, plan),
        **reach.summary(tally, runtime.capabilities),
        "settings_not_drawn": undrawn(runtime.switches),
        "dry_runs": dict(tally.dry_runs.most_common()),
        "gqa_backends": dict(sorted(tally.backends.items())),
        "workspace_rules": dict(sorted(tally.workspace.items())),
        "discarded": dict(tally.discarded.most_common()),
        "internal_errors": tally.counts["internal errors"],
    }
