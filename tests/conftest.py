"""Fixtures on real ORT releases, which are fetched once into ortfuzz's own cache."""

import contextlib
import gc
import os
from functools import cache

import psutil
import pytest
from hypothesis import settings
from support import KNOWN_BUGS, runtime_for

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.providers.gpus import gpus
from ortfuzz.fuzz.system import collect_seldom
from ortfuzz.generators import inference
from ortfuzz.generators.operators import all_entries
from ortfuzz.oracles.reference import nodes

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
collect_seldom()


CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def run_on(cores):
    """Has this process and all that it has started keep to those."""
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.cpu_affinity(cores)


@pytest.fixture(scope="session", autouse=True)
def own_core():
    """Under xdist. A test and its workers take turns, and on one core none waits for another core to wake up."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    own = [CORES[int(worker.removeprefix("gw")) % len(CORES)]] if CORES and worker else None
    if own:
        run_on(own)
    return own


@pytest.fixture
def all_cores(own_core):
    """For a test whose processes or threads have to run at the same time."""
    if own_core:
        run_on(CORES)
    yield
    if own_core:
        run_on(own_core)


def pytest_collection_finish():
    """The tests and what they import stay to the end, so no collection of garbage need walk them."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpus():
        pytest.skip("there is no NVIDIA GPU")


@pytest.fixture(scope="session")
def examiner():
    """Call it with a build for a warm examiner, under dry CUDA unless told otherwise."""
    opened = []

    @cache
    def for_build(build, cuda=None):
        opened.append(Examiner(runtime_for(build, cuda)))
        return opened[-1]

    yield for_build
    for each in opened:
        each.harness.close()


@pytest.fixture
def known_bugs():
    if not KNOWN_BUGS.is_dir():
        pytest.skip(f"the folder of known bugs, {KNOWN_BUGS}, is absent")
    return KNOWN_BUGS


@pytest.fixture
def inverse_unknown(monkeypatch):
    """In this process, com.microsoft.Inverse is like an operator of a newer build: it has no entry and no reference."""
    monkeypatch.delitem(all_entries(), ("com.microsoft", "Inverse"))
    monkeypatch.delitem(nodes.own_kernels(), ("com.microsoft", "Inverse"))
    for cached in (nodes._prepare, inference._cached):
        cached.cache_clear()
    yield
    for cached in (nodes._prepare, inference._cached):
        cached.cache_clear()
