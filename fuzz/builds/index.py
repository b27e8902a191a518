"""Talks to the user's package index, through pip and its configuration."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import Version

from ortfuzz.fuzz.builds.interpreters import Interpreter
from ortfuzz.fuzz.errors import BuildUnavailable

DISTRIBUTIONS = {"cpu": "onnxruntime", "gpu": "onnxruntime-gpu"}
ARM = "aarch64"

# pip gives its listing as a message, which a user's `quiet` would hide.
_NOT_QUIET = {"PIP_QUIET": "0"}
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


@dataclass(frozen=True)
class Index:
    """pip's configured index, or the one at `url`. With `pre`, nightly and other pre-releases count.

    With a `machine`, the wheels are those of Linux on that.
    """

    url: str | None = None
    pre: bool = False
    machine: str = ""

    @property
    def cache_key(self) -> list[str]:
        """Feeds publish different binaries under one version, as for CUDA 12 and 13. pip's own index has no key."""
        address = _CREDENTIALS.sub("", self.url or "").rstrip("/")
        return [*filter(None, [address and hashlib.sha256(address.encode()).hexdigest()[:8], self.machine])]

    def versions(self, flavour: str, interpreter: Interpreter) -> list[Version]:
        """The releases that have a wheel for `interpreter`, oldest first."""
        name = DISTRIBUTIONS[flavour]
        options = [*self._options(interpreter), "--retries", "1", *(["--pre"] if self.pre else [])]
        listing = _pip(f"list the releases of {name}", "index", "versions", name, *options)
        match = re.search(r"Available versions: (.*)", listing)
        return sorted(Version(text) for text in match[1].split(",")) if match else []

    def download(self, flavour: str, version: Version, interpreter: Interpreter, folder: Path) -> Path:
        wanted = f"{DISTRIBUTIONS[flavour]}=={version}"
        options = [*self._options(interpreter), "--no-deps", "--no-cache-dir", "--retries", "2"]
        _pip(f"fetch {wanted}", "download", wanted, "--dest", str(folder), *options)
        return next(folder.glob("*.whl"))

    def _options(self, interpreter: Interpreter) -> list[str]:
        return [*(["--index-url", self.url] if self.url else []), *_wheels_for(interpreter, self.machine)]


def install(requirement: str, interpreter: Interpreter, folder: Path, machine: str = "") -> None:
    """Install one of a build's own needs. These come from the configured index: a nightly feed has none."""
    _pip(f"fetch {requirement}", "install", requirement, "--target", str(folder), *_wheels_for(interpreter, machine))


def _wheels_for(interpreter: Interpreter, machine: str) -> list[str]:
    platforms = [f"--platform=manylinux{each}_{machine}" for each in ("_2_28", "_2_27", "2014") if machine]
    return ["--only-binary=:all:", "--python-version", interpreter.version, *platforms]


def _pip(purpose: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
    # pip leaves its temporary files behind when it is killed.
    with tempfile.TemporaryDirectory(prefix="ortfuzz-", ignore_cleanup_errors=True) as scratch:
        options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "env": {**os.environ, **_NOT_QUIET, "TMPDIR": scratch}}
        # pip tells of an index that refuses it only in its log.
        (pip_log := Path(scratch, "log")).touch()
        result = subprocess.run(
            [*command, "--log", pip_log], capture_output=True, text=True, errors="replace", **options
        )
        if result.returncode == 0:
            return str(result.stdout)
        refusal = re.search(r"Could not fetch URL \S+ (40[13]) ", pip_log.read_text(errors="replace"))
    lines = result.stderr.strip().splitlines()
    if any("Retrying (Retry" in line for line in lines):
        reason = "the package index cannot be reached"
    else:
        reason = " ".join(line for line in lines if line.startswith("ERROR")) or " ".join(lines[-1:])
    if refusal:
        reason = f"a package index answers {refusal[1]}, so its credentials are missing or wrong. {reason}"
    raise BuildUnavailable(f"cannot {purpose}: {_CREDENTIALS.sub('', reason)[:600]}")
