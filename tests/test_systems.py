"""The commands on systems other than x86-64 Linux: natively there, and else in the Wine that .ci/wine sets up.

It stands alone, so that `pytest --noconftest tests/test_systems.py` runs on each of them.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import onnx.parser
import psutil
import pytest

from ortfuzz.fuzz import system

ROOT = Path(__file__).parents[1]
WINE = ROOT / "build" / "wine"
PYTHON = ["wine", str(WINE / "python" / "python.exe")] if system.IS_LINUX_X86 else [sys.executable]
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")},
    "WINEPREFIX": str(WINE / "prefix"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b",
}
COMMAND = [*PYTHON, "-m", "ortfuzz.fuzz"]
ENDLESS = """<ir_version: 9, opset_import: ["": 17]> g (float[1] x) => (float[1] y) <int64 n = {999999999999}> {
    y = Loop<body = b (int64 i, bool c, float[1] a) => (bool d, float[1] e) { d = Identity(c)  e = Sin(a) }>(n, "", x) }"""
KILLED_AFTER_A_START = """
import os, subprocess, sys
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(150)"])
open("started", "w").close()
os.kill(os.getpid(), 9)
"""
PRINTING_PATTERN = """
from ortfuzz.generators.patterns import pattern
print("this is no JSON", flush=True)
@pattern()
def mine(g):
    return g.Relu(g.input("x", 2))
"""

pytestmark = [
    pytest.mark.skipif(system.IS_LINUX_X86 and not WINE.is_dir(), reason="run .ci/wine first"),
    pytest.mark.xdist_group("wine"),
]


def started(folder, *arguments):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*COMMAND, *map(str, arguments), "--json"], cwd=folder, env=ENVIRONMENT, **pipes)


def result(folder, *arguments):
    with started(folder, *arguments) as process:
        data = json.loads(process.stdout.read())
    return process.returncode, data


def working_in(folder):
    """The command lines of the Pythons there."""
    processes = (each.info for each in psutil.process_iter(["cwd", "cmdline"]))
    lines = (" ".join(each["cmdline"] or ()) for each in processes if each["cwd"] == str(folder.resolve()))
    return [each for each in lines if "python" in each.lower()]


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_an_access_violation_is_the_crash_that_was_found_on_linux(tmp_path):
    status, data = result(tmp_path, "check", ROOT / "crashers" / "DFT" / "aabbca59")
    assert (status, [(each["message"], each["severity"]) for each in data["findings"]]) == (
        1,
        [("SIGSEGV", "critical")],
    )


def test_triage_recognises_a_wrong_result_that_was_found_on_linux(tmp_path):
    folder = ROOT / "crashers" / "QDQSelectorActionTransformer" / "5902cf3c"
    status, data = result(tmp_path, "triage", folder / "model.onnx", "--inputs", folder / "inputs.npz", "--jobs", 1)
    assert (status, data["workaround"]["verified"]) == (1, True)
    assert data["findings"][0]["known_as"].endswith(folder.name)


def test_a_killed_command_leaves_no_worker_even_if_that_is_busy(tmp_path):
    onnx.save(onnx.parser.parse_model(ENDLESS), tmp_path / "m.onnx")
    with started(tmp_path, "check", "m.onnx", "--timeout", 600) as process:
        wait_until(lambda: any("worker.py" in each for each in working_in(tmp_path)))
        time.sleep(3)
        process.kill()
    wait_until(lambda: not working_in(tmp_path))


@pytest.mark.skipif(not system.IS_LINUX_X86 and sys.platform != "win32", reason="only Windows has jobs")
def test_on_windows_a_child_is_bound_from_its_start(tmp_path):
    """A command can be killed after it has started a worker, and before it has done anything else."""
    (tmp_path / "mine.py").write_text(KILLED_AFTER_A_START)
    with started(tmp_path, "run", "--patterns", "mine.py") as process:
        process.wait()
    assert (tmp_path / "started").exists()
    wait_until(lambda: not working_in(tmp_path))


def test_a_killed_run_leaves_nothing_running_and_resumes(tmp_path):
    (tmp_path / "mine.py").write_text(PRINTING_PATTERN)
    command = "run", "--cases", 96, "--seed", 1, "--operator", "Relu", "--jobs", 1, "--resume", "--no-catalogue"
    command += "--patterns", "mine.py"

    def saved_cases():
        saved = (json.loads(each.read_bytes()) for each in tmp_path.glob("crashers/.state/campaign-*.json"))
        return [each["tally"]["counts"].get("cases", 0) for each in saved]

    with started(tmp_path, *command) as process:
        wait_until(saved_cases)
        process.kill()
    wait_until(lambda: not working_in(tmp_path))
    status, data = result(tmp_path, *command)
    assert (status, data["cases"], saved_cases()) == (0, 96, [])
