"""Reduces a 5,002-node model whose two guilty parts lie far apart, beside Polygraphy's `debug reduce`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from common import KNOWN_BUGS, known_bugs, ortfuzz, runtime

LOAD = "import sys; sys.path.insert(0, {!r}); import onnxruntime as r; r.InferenceSession('polygraphy_debug.onnx')"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "polygraphy", type=Path, help="an environment with polygraphy, onnx_graphsurgeon and a recent onnxruntime"
    )
    args = parser.parse_args()
    known_bugs()
    with tempfile.TemporaryDirectory() as folder:
        model, theirs = Path(folder, "far.onnx"), Path(folder, "reduced.onnx")
        subprocess.run([sys.executable, KNOWN_BUGS / "far5000.py", model], check=True)
        ours = ortfuzz("reduce", model, "--ort", "cpu@1.23.2", "--out", Path(folder, "store"))
        finding = ours.result["findings"][0]
        print(f"ortfuzz: {finding['nodes']} nodes, {finding['bytes']} bytes, {ours.seconds:.1f} s", flush=True)
        tools, start = args.polygraphy.absolute() / "bin", time.monotonic()
        command = [tools / "polygraphy", "debug", "reduce", model, "-o", theirs, "--mode", "bisect"]
        # Polygraphy runs the model itself to freeze branches, so only its check may use the release with the bug.
        load = LOAD.format(str(runtime("cpu@1.23.2").build.package.parent))
        command += ["--fail-regex", "InsertedPrecisionFreeCast"]
        environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
        command += ["--check", tools / "python", "-c", load]
        log = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if not theirs.exists():
            sys.exit(f"Polygraphy left no model:\n{(log.stdout + log.stderr)[-2000:]}")
        seconds = time.monotonic() - start
        print(f"Polygraphy: {len(onnx.load(theirs).graph.node)} nodes, {theirs.stat().st_size} bytes, {seconds:.1f} s")
        print(f"ortfuzz took {ours.seconds / seconds:.2f} of Polygraphy's time")


if __name__ == "__main__":
    main()
