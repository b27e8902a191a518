"""A real Ray cluster that loses a node gives what a local run gives."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import OLD_CPU, ORTFUZZ, ROOT, ortfuzz

from ortfuzz.fuzz.builds.cache import cache_root

pytest.importorskip("ray")

GENERATORS = ("--generator", "arithmetic", "--generator", "where_with_scalar")
OPTIONS = ("run", "--ort", OLD_CPU, "--seed", "5", "--cases", "416", "--no-catalogue", *GENERATORS)


def loopback_only():
    """A prefix that gives a command a network of its own, where the system allows that."""
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return (
        prefix
        if shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
        else []
    )


@pytest.mark.usefixtures("all_cores")
def test_a_cluster_that_loses_a_node_covers_the_same_cases(tmp_path):
    local = ortfuzz(*OPTIONS, "--out", tmp_path / "local")
    # Unless this file names a provider, Ray asks the clouds' metadata addresses, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = {
        **os.environ,
        "HOME": str(tmp_path),
        "ORTFUZZ_CACHE": str(cache_root()),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Off, Ray binds to loopback and does not look for an outward address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    command = [
        sys.executable,
        ROOT / "tests/ray_cluster.py",
        tmp_path / "ray",
        *ORTFUZZ,
        *OPTIONS,
        "--out",
        tmp_path / "ray",
        "--json",
    ]
    result = subprocess.run([*loopback_only(), *command], env=environment, capture_output=True, text=True, timeout=400)
    assert result.returncode == 1, result.stderr
    clustered = json.loads(result.stdout)
    assert (clustered["cases"], clustered["cases_digest"]) == (416, local.data["cases_digest"])
    assert sorted(each["id"] for each in clustered["findings"]) == sorted(each["id"] for each in local.findings)
