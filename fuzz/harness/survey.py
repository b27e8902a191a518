"""Asks a build what it has: its schemas, kernels, levels and transformers. The answers are cached."""

import json
from pathlib import Path
from typing import Any

import onnx

from ortfuzz.fuzz.builds import cache
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.strings import Strings
from ortfuzz.fuzz.errors import DamagedBuild, UnusableBuild
from ortfuzz.fuzz.harness.canary import canary
from ortfuzz.fuzz.harness.harness import Harness
from ortfuzz.fuzz.harness.process import WorkerDied
from ortfuzz.fuzz.providers.provider import CPU
from ortfuzz.generators.signature import schema
from ortfuzz.oracles import logs
from ortfuzz.oracles.outcome import HOST, LEVEL_NAMES, ON_HOST, Target

_FORMAT = 5


def _is_standard(described: dict[str, Any]) -> bool:
    """Whether onnx has this schema too. Its own is the spec."""
    return schema(described["name"], described["domain"], described["since"]) is not None


def survey(build: Build, harness: Harness) -> dict[str, Any]:
    """The build's version, own schemas, host kernels, highest opset, and the transformers of each level in order."""

    def fill(folder: Path) -> None:
        try:
            facts = harness.describe()
        except WorkerDied as death:
            raise UnusableBuild(f"{build.label} died ({death.cause}) while listing its operators") from None
        loads = (
            opset
            for opset in range(onnx.defs.onnx_opset_version(), 12, -1)
            if harness.session(canary(opset), ON_HOST, run=False).loaded
        )
        facts["levels"] = [level for level, name in LEVEL_NAMES.items() if name in facts["levels"]]
        facts["schemas"] = [each for each in facts["schemas"] if not _is_standard(each)]
        facts["kernels"] = [rest for provider, *rest in facts["kernels"] if provider == CPU.ort_name]
        facts["config_keys"] = sorted(Strings(build.binaries).config_keys)
        facts["max_opset"] = next(loads)
        facts["transformers"] = {
            level: [name for name, _ in logs.finished_transformers(harness.session(canary(), Target(HOST, level)).log)]
            for level in facts["levels"]
        }
        (folder / "survey.json").write_text(json.dumps(facts))

    folder = cache.entry("surveys", f"{build.fingerprint}-{onnx.__version__}-{_FORMAT}", fill)
    try:
        return dict(json.loads((folder / "survey.json").read_bytes()))
    except (OSError, ValueError) as error:
        raise DamagedBuild(
            build.label, f"its survey is unreadable ({error})", ("surveys", folder.parent.name)
        ) from error
