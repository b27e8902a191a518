"""How long each command takes to end after a signal, beside how long `--help` takes to start and end."""

import argparse
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from common import ORTFUZZ


def seconds_to_stop(arguments, after, scratch):
    """None if the command ended before the signal."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": {**os.environ, "TMPDIR": str(scratch)}}
    process = subprocess.Popen([*ORTFUZZ, *map(str, arguments)], **quiet)
    time.sleep(after)
    if process.poll() is not None:
        return None
    start = time.monotonic()
    process.send_signal(signal.SIGTERM)
    process.wait()
    return time.monotonic() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a large model that fails")
    parser.add_argument("--ort", default="gpu@1.32.0")
    parser.add_argument("--after", type=float, nargs="+", default=[0.7, 1.5, 4, 9], help="seconds before the signal")
    args = parser.parse_args()
    start = time.monotonic()
    subprocess.run([*ORTFUZZ, "--help"], stdout=subprocess.DEVNULL)
    unit, catalogue, build = time.monotonic() - start, Path(__file__).parents[1] / "crashers", ("--ort", args.ort)
    with tempfile.TemporaryDirectory() as temporary:
        scratch, out, store = (Path(temporary, name) for name in ("tmp", "out", "store"))
        scratch.mkdir()
        shutil.copytree(catalogue, store)
        commands = [
            ("run", "--time", 600, "--out", out, *build),
            ("replay", store, *build),
            ("merge", store, "--out", out),
            ("report", store),
            ("check", args.model, *build),
            ("triage", args.model, "--out", out, *build),
            ("bisect", args.model),
        ]
        for command in commands:
            times = [each for after in args.after if (each := seconds_to_stop(command, after, scratch))]
            left = [*scratch.iterdir(), *Path(temporary).rglob(".partial-*")]
            shutil.rmtree(out, ignore_errors=True)
            slowest = max(times, default=0)
            print(f"{command[0]}: at most {slowest:.2f} s in {len(times)} tries, {slowest / unit:.1f} times --help")
            assert not left, left


if __name__ == "__main__":
    main()
