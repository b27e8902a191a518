"""What the fork server of `warm_command` does once, for all its commands."""

import gc
import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import onnx.reference.ops  # noqa: F401

from ortfuzz.fuzz.cli.commands import application
from ortfuzz.fuzz.store.store import shipped_records
from ortfuzz.generators.operators import all_entries
from ortfuzz.generators.patterns import all_patterns
from ortfuzz.oracles.reference.nodes import own_kernels

for load in (application, shipped_records, all_entries, all_patterns, own_kernels):
    load()
gc.freeze()
