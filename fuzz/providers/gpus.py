"""Finds NVIDIA GPUs and the CUDA libraries for them, without initializing CUDA in this process."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from ortfuzz.fuzz.builds import interpreters
from ortfuzz.fuzz.builds.build import Build


@cache
def gpus() -> dict[str, str]:
    """The name of each usable GPU, keyed by its value for CUDA_VISIBLE_DEVICES."""
    tool = shutil.which("nvidia-smi")
    if tool is None:
        return {}
    try:
        query = [tool, "--query-gpu=index,uuid,name", "--format=csv,noheader"]
        listing = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    rows = [line.split(", ", 2) for line in listing.splitlines() if line.count(", ") >= 2]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return {uuid: name for _, uuid, name in rows}
    return {
        device: name
        for device in filter(None, visible.split(","))
        for index, uuid, name in rows
        if device == index or uuid.startswith(device) or device.startswith("MIG-")
    }


def library_folders(build: Build) -> list[Path]:
    """Where CUDA and cuDNN may be: pip's NVIDIA packages and PyTorch first, then the system's toolkits."""
    sites = [*build.paths, *map(Path, interpreters.ask(build.python, "print('\\n'.join(sys.path))").splitlines())]
    from_pip = [folder for site in sites for folder in [*sorted(site.glob("nvidia/*/lib")), site / "torch" / "lib"]]
    homes = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX") if os.environ.get(name)]
    homes += sorted(Path("/usr/local").glob("cuda*"), reverse=True)
    system = [home / name for home in homes for name in ("lib64", "lib")]
    return [folder for folder in dict.fromkeys([*from_pip, *system]) if any(folder.glob("lib[cn][uv]*.so*"))]
