"""Runs a long campaign, and prints its rate and memory for every five minutes. Other arguments go to `ortfuzz run`."""

import argparse
import json
import statistics
from pathlib import Path

from common import ortfuzz


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--time", type=int, default=1800)
    args, rest = parser.parse_known_args()
    samples, marks = [], [(0, 0)]

    def watch(seconds, memory):
        samples.append(memory)
        if seconds >= 300 * len(marks) - 2:
            progress = json.loads(next(args.out.glob(".state/campaign-*.json")).read_text())
            marks.append((progress["seconds"], progress["tally"]["counts"]["cases"]))
            rate = (marks[-1][1] - marks[-2][1]) / (marks[-1][0] - marks[-2][0])
            print(
                f"minute {seconds / 60:.0f}: {rate:.0f} cases/s, {statistics.median(samples[-120:]) / 1e6:.0f} MB",
                flush=True,
            )

    totals = ortfuzz("run", "--time", args.time, "--out", args.out, *rest, watch=watch).result
    print({key: len(value) if isinstance(value, list) else value for key, value in totals.items()})


if __name__ == "__main__":
    main()
