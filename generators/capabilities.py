"""What one build of ORT accepts, as read from the build itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from packaging.version import Version

from ortfuzz.generators.signature import Signature as Signature  # Users' patterns import it from here.
from ortfuzz.generators.signature import standard_signature

CONTRIB = "com.microsoft"


class Registration(NamedTuple):
    """A kernel: the opsets that it serves, and the types that it takes for each variable that it constrains."""

    first: int
    last: int
    types: Mapping[str, Sequence[str]]

    def serves(self, since: int) -> bool:
        """One with no last opset serves only the schema that it was written for."""
        return self.first == since or self.first <= since <= self.last < 2**31 - 1


@dataclass(frozen=True, eq=False)
class Capabilities:
    """`signatures` has the schemas that onnx lacks, and `kernels` the host's, both by (domain, operator).

    `kernels` is empty if the build cannot list them.
    """

    version: Version
    max_opset: int
    providers: tuple[str, ...]
    signatures: Mapping[tuple[str, str], Signature]
    kernels: Mapping[tuple[str, str], Sequence[Registration]] = field(default_factory=dict)

    def since(self, release: str) -> bool:
        return self.version.release >= Version(release).release

    def signature(self, op: str, domain: str, opset: int) -> Signature | None:
        """ONNX's, or else the build's own."""
        return standard_signature(op, domain, opset) or self.signatures.get((domain, op))

    @classmethod
    def from_description(cls, description: Mapping[str, Any], providers: tuple[str, ...]) -> Capabilities:
        """`description` is a worker's account of its build. Of an operator's schemas, the newest in force is kept."""
        schemas = sorted(description["schemas"], key=lambda each: (not each["deprecated"], each["since"]))
        signatures = {(each["domain"], each["name"]): Signature.from_description(each) for each in schemas}
        kernels: dict[tuple[str, str], list[Registration]] = {}
        for domain, op, *registration in description["kernels"]:
            kernels.setdefault((domain, op), []).append(Registration(*registration))
        return cls(Version(description["version"]), description["max_opset"], providers, signatures, kernels)
