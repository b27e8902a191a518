"""Gates a build against itself, which must pass however busy the machine is; or each release against the one before."""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import ortfuzz

LISTS = ("introduced", "fixed", "changed", "standing")
# Each gate of a build against itself is aimed at one of these in turn, or at everything.
FILES = (
    None,
    "core/mlas/lib/sgemm.cpp",
    "core/optimizer/layer_norm_fusion.cc",
    "contrib_ops/cpu/bert/gqa_attention_base.h",
    "core/providers/cpu/rnn/rnn_helpers.cc",
)


def gate(new, old, out, *options):
    run = ortfuzz("gate", "--ort", new, "--baseline", old, "--out", out, *options)
    counts = ", ".join(f"{len(run.result[each])} {each}" for each in LISTS)
    print(f"{new} against {old}: status {run.status}, {counts}; {run.result['cases']:,} cases", flush=True)
    (out / "result.json").parent.mkdir(parents=True, exist_ok=True)
    (out / "result.json").write_text(json.dumps(run.result))
    return run.status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", nargs="+", help="one build, or releases from the oldest on")
    parser.add_argument("--time", type=float, default=15)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 10), metavar=("FIRST", "END"))
    parser.add_argument("--busy", action="store_true", help="keep one core busy")
    parser.add_argument("--keep", type=Path, help="a folder for the results")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ortfuzz-") as temporary:
        folder, passed = args.keep or Path(temporary), 0
        for old, new in itertools.pairwise(args.builds):
            gate(new, old, folder / new, "--time", args.time, "--seed", args.seeds[0])
        load = subprocess.Popen([sys.executable, "-c", "while True: bytes(1 << 24)"]) if args.busy else None
        try:
            for seed in range(*args.seeds) if len(args.builds) == 1 else ():
                file, diff = FILES[seed % len(FILES)], Path(temporary) / "diff"
                diff.write_text(f"onnxruntime/{file}")
                options = ["--time", args.time, "--seed", seed, *(["--diff", diff] if file else [])]
                passed += not gate(*args.builds * 2, folder / str(seed), *options)
        finally:
            if load:
                load.kill()
        if len(args.builds) == 1:
            print(f"{passed} of {len(range(*args.seeds))} pass")


if __name__ == "__main__":
    main()
