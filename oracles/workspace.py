"""The contract of CUDA's workspace options: what is estimated, reserved, declared and enforced."""

import re
from collections.abc import Callable, Iterator

from ortfuzz.generators import workspace_keys as keys
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.value import tensors_of
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import HOST, Outcome, Verdict
from ortfuzz.oracles.reference.tensor import rounded
from ortfuzz.oracles.symptom import Kind, Symptom

_FIRST_RELEASE = (1, 31)
_INT32_MAX = 2**31 - 1
ILLEGAL_BOUND = "an illegal bound is accepted"


class _Session:
    """CUDA's unoptimized session. Each rule gives None if it does not apply, "" if it holds, and else the details."""

    def __init__(self, evidence: Evidence, outcome: Outcome) -> None:
        self.evidence, self.outcome, self.config = evidence, outcome, evidence.case.settings.config
        self.text = self.config.get(keys.BOUND)
        self.legal = self.text is None or (self.text.isascii() and self.text.isdigit() and int(self.text) <= _INT32_MAX)
        self.bound = int(self.text) if self.text and self.legal else 0

    def longest_total(self) -> int | None:
        """The largest total_sequence_length that any GroupQueryAttention without a windowed cache is given."""
        values = tensors_of(rounded(self.evidence.arbiter.evaluation.values)) if self.evidence.arbiter else {}
        totals = [
            int(values[node.input[6]].item())
            for node in self.evidence.case.model.graph.node
            if node.op_type == "GroupQueryAttention" and len(node.input) > 6 and node.input[6] in values
            if not attribute_values(node).get("sliding_window_cache")
        ]
        return max(totals, default=None)

    def declaration(self) -> str | None:
        summary = re.search(r"compared=[1-9]\d*, Level-2 larger=(\d+).*?Level-2 excess=(\d+)", self.outcome.log)
        if summary is None:
            return None
        return f"by {summary[2]} bytes" if int(summary[1]) else ""

    def strict_mode(self) -> str | None:
        dishonest = 0 < self.bound < (self.longest_total() or 0)
        if self.config.get(keys.STRICT) != "1" or not self.legal or dishonest:
            return None
        return self.outcome.message if "workspace verification failed" in self.outcome.message else ""

    def budget(self) -> str | None:
        sums = re.findall(r"would be consumed (\d+) threshold: (\d+)", self.outcome.log)
        over = next(((needed, limit) for needed, limit in sums if int(needed) > int(limit)), None)
        if over is None or not self.outcome.loaded:
            return None
        refused = "Halting assignment" in self.outcome.log and HOST in self.outcome.placement
        return "" if refused else f"{over[0]} bytes are needed, and {over[1]} allowed"

    def results(self) -> str | None:
        arbiter, unbounded, outputs = self.evidence.arbiter, self.evidence.unbounded, self.outcome.outputs
        if not (arbiter and outputs and unbounded and unbounded.outputs):
            return None
        with_bound, without = arbiter.judge_all(outputs), arbiter.judge_all(unbounded.outputs)
        return with_bound.message if (with_bound.verdict, without.verdict) == (Verdict.FAILS, Verdict.CLEAN) else ""

    def illegal_bound(self) -> str | None:
        if self.legal:
            return None
        return f"{self.text!r} is no integer from 0 to INT32_MAX" if self.outcome.loaded else ""


# Each rule is named for its breach.
RULES: dict[str, Callable[[_Session], str | None]] = {
    "a declaration exceeds its reservation": _Session.declaration,
    "strict mode refuses an honest bound": _Session.strict_mode,
    "a node stays on CUDA beyond the budget": _Session.budget,
    "a bound changes the result": _Session.results,
    ILLEGAL_BOUND: _Session.illegal_bound,
}


def has_workspace_options(release: tuple[int, ...]) -> bool:
    return release >= _FIRST_RELEASE


def rulings(evidence: Evidence) -> dict[str, str]:
    """For each rule that applies: "" if it holds, or the details of the breach."""
    outcome = evidence.device
    configured = {keys.BOUND, keys.STRICT, keys.BUDGET} & evidence.case.settings.config.keys()
    own = outcome and keys.BOUND.startswith(f"ep.{outcome.target.provider}.")
    if outcome is None or not (own and configured) or not has_workspace_options(evidence.version.release):
        return {}
    session = _Session(evidence, outcome)
    return {name: details for name, rule in RULES.items() if (details := rule(session)) is not None}


def broken_promises(evidence: Evidence) -> Iterator[Symptom]:
    for name, details in rulings(evidence).items():
        if details and evidence.device:
            yield Symptom(Kind.WORKSPACE, evidence.device.target, f"{name}: {details}", evidence.case.feeds is None)
