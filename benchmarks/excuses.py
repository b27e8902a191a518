"""What does a campaign keep quiet about? Prints each excused message, each refusal that is a finding, and each
limit of an entry that ORT turned out not to have."""

import argparse
import pickle
from collections import Counter, defaultdict
from pathlib import Path

from common import runtime

from ortfuzz.fuzz.campaign.batch import Batch
from ortfuzz.fuzz.campaign.driver import Driver
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.examine.dry_runs import THE_END
from ortfuzz.fuzz.examine.opening import open_matrix
from ortfuzz.generators.operators.node import Limit
from ortfuzz.oracles.caveats import caveats_for
from ortfuzz.oracles.declarations import is_absent
from ortfuzz.oracles.excuses import KNOWN_LIMIT
from ortfuzz.oracles.outcome import HOST
from ortfuzz.oracles.registry import screened
from ortfuzz.oracles.signatures import failing_operator, gist, signature
from ortfuzz.oracles.symptom import REFUSALS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--ort", default="gpu@1.32.0")
parser.add_argument("--cases", type=int, default=20_000)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--operator", nargs="+", default=(), help="draw single nodes of these alone")
parser.add_argument("--keep", type=Path, help="a file for the cases behind each line, as one pickle after another")
options = parser.parse_args()
BATCH = 50
FINDING, DECLINED, STALE = "a refusal that is a finding", "declined in a dry run", "a limit that ORT does not have"


def worded(provider, message):
    if is_absent(message):
        return f"{provider}: {signature(message).partition(' for ')[0][:80]}"
    return f"{provider} {failing_operator(message) or '-'}: {signature(gist(message))}"


def unmet_limits(evidence):
    """Only a session that ran with every node on the limit's provider shows that it has no such limit."""
    for provider, outcome in evidence.baselines.items():
        ran = outcome.outputs is not None and not outcome.evaluated_by
        if ran if provider == HOST else outcome.dry_run == THE_END and set(outcome.placement) == {provider}:
            for each in evidence.caveats:
                if isinstance(each.reason, Limit) and each.reason.holds(provider, evidence.version):
                    yield f"{provider} {each.node.op_type}: {each.reason}"


def lines(evidence):
    """Pairs of a heading and a line."""
    for symptom, excuse in screened(evidence):
        line = f"{symptom.kind.value}{', optimized' if symptom.optimized else ''}, "
        line += worded(symptom.target.provider, symptom.message)
        if excuse is KNOWN_LIMIT:
            limits = (each.reason for each in caveats_for(symptom, evidence) if isinstance(each.reason, Limit))
            line += f" [{next(limits).words}]"
        if excuse or symptom.kind in REFUSALS:
            yield excuse.name if excuse else FINDING, line
    for provider, outcome in evidence.baselines.items():
        if outcome.declined:
            yield DECLINED, worded(provider, outcome.declined)
    for line in unmet_limits(evidence):
        yield STALE, line


def examined(driver):
    with driver.examiner.impatient():
        for start in range(0, options.cases, BATCH):
            batch = [each for _, each in driver.draw(Batch(range(start, min(start + BATCH, options.cases))), Tally())]
            open_matrix(driver.examiner, batch, lambda: False)
            for evidence in batch:
                driver.examiner.examine(evidence)
                yield evidence


def keep(case, found):
    with options.keep.open("ab") as file:
        pickle.dump((case.serialized, case.feeds, case.settings.to_json(), found), file)


build = runtime(options.ort, "dry" if options.ort.startswith("gpu") else "auto")
sources = ("operators",) if options.operator else ("patterns", "operators", "graphs")
driver = Driver(Plan(build, options.seed, sources, feedback=False, operators=tuple(options.operator)))
counts = defaultdict(Counter)
try:
    for evidence in examined(driver):
        found = set(lines(evidence))
        for heading, line in found:
            counts[heading][line] += 1
        if found and options.keep:
            keep(evidence.case, found)
finally:
    driver.close()
for heading, seen in sorted(counts.items()):
    print(f"\n{heading}: {seen.total()} in all, {len(seen)} distinct")
    for line, count in sorted(seen.items()):
        print(f"{count:6}  {line}")
