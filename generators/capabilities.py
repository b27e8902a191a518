"""What one build of ORT accepts, as read from the build itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

CONTRIB = "com.microsoft"


@dataclass(frozen=True)
class Signature:
    """The slots and attributes of an operator that onnx itself has no schema for."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    min_outputs: int
    attributes: frozenset[str]
    input_types: tuple[str, ...]
    output_types: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Capabilities:
    """`signatures` is keyed by (domain, operator)."""

    version: Version
    max_opset: int
    providers: tuple[str, ...]
    signatures: Mapping[tuple[str, str], Signature]
    runs_cuda_kernels: bool = False

    def since(self, release: str) -> bool:
        return self.version.release >= Version(release).release

    @classmethod
    def from_description(cls, description: Mapping[str, Any], providers: tuple[str, ...], gpu: bool) -> Capabilities:
        """`description` is a worker's account of its build."""
        signatures = {
            (domain, op): Signature(tuple(ins), tuple(outs), least, frozenset(attrs), tuple(in_types), tuple(out_types))
            for domain, op, ins, outs, least, attrs, in_types, out_types in description["signatures"]
        }
        version = Version(description["version"])
        return cls(version, description["max_opset"], providers, signatures, gpu)
