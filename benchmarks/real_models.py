"""`check` on each model that public_models.py wrote, against a plain script that loads and runs it once.

Both use one thread. The script's time is given without and with starting Python and importing ORT.
"""

import argparse
import os
import subprocess
import time
from pathlib import Path

from common import ortfuzz, runtime

PLAIN = """
import sys, time, numpy, onnxruntime as ort
options, feeds, start = ort.SessionOptions(), dict(numpy.load(sys.argv[2])), time.perf_counter()
options.intra_op_num_threads = 1
ort.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"]).run(None, feeds)
print(time.perf_counter() - start)
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--ort", default="cpu@1.32.0")
args = parser.parse_args()

build = runtime(args.ort, "off").build
environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, build.paths)), "ORT_DISABLE_TELEMETRY": "1"}
for model in sorted(args.folder.glob("*.onnx")):
    command = [build.python, "-c", PLAIN, model, model.with_suffix(".npz")]
    # The first try brings the files into the page cache.
    for _ in range(2):
        start = time.perf_counter()
        own = float(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)
        whole = time.perf_counter() - start
    run = ortfuzz("check", model, "--inputs", model.with_suffix(".npz"), "--ort", args.ort)
    size = sum(each.stat().st_size for each in args.folder.glob(f"{model.stem}.*"))
    print(f"{model.stem}, {size / 1e6:,.0f} MB: {run.seconds:.1f} s, which is {run.seconds / own:.1f} times ", end="")
    print(f"ORT's {own:.2f} s and {run.seconds / whole:.1f} times the script's. {run.result['verdict']}", flush=True)
