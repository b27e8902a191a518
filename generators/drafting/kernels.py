"""The operators, opsets and types for which a build has kernels."""

import re
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import cache

import onnx
from onnx import helper

from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.dtypes import dtype_named
from ortfuzz.generators.operators import Key, entry_for
from ortfuzz.generators.signature import Signature, standard_signature

FLOAT, HALF = "tensor(float)", "tensor(float16)"
# ORT promises nothing for older ones.
OLDEST_OPSET = 7
_MOST_PROBES = 1 << 14
_NATIVE = "float int64 int32 uint8 int8 double float16 bool string int16 uint16 uint32 uint64".split()
# These reach ORT as raw memory, which it takes for plain tensors alone.
_RAW = (
    "bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2".split()
)


@cache
def element(spelling: str) -> str:
    """The innermost element type of a type such as `seq(tensor(float))`."""
    return str(re.findall(r"\w+", spelling)[-1])


@cache
def type_proto(spelling: str) -> onnx.TypeProto:
    kind, _, inner = spelling.removesuffix(")").partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(type_proto(inner))
    if kind == "optional":
        return helper.make_optional_type_proto(type_proto(inner))
    if kind == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(dtype_named(key), type_proto(f"tensor({element(value)})"))
    return helper.make_tensor_type_proto(dtype_named(inner), None)


@cache
def _feedable(spellings: tuple[str, ...]) -> tuple[str, ...]:
    """Those that can be fed and read back, the plainest first."""
    order = [*_NATIVE, *_RAW]
    usable = [
        each.replace(" ", "")
        for each in spellings
        if element(each) in (order if each.startswith("tensor") else _NATIVE) and "sparse" not in each
        # ORT's Python interface takes and gives only maps of floats.
        if "map(" not in each or element(each) == "float"
    ]
    return tuple(sorted(usable, key=lambda each: (each.count("("), order.index(element(each)), each)))


class Bindings:
    """The types that a node's variables have so far. `listed` says that a registered kernel takes them as they are."""

    def __init__(self, signature: Signature, registrations: Sequence[Mapping[str, Sequence[str]]]) -> None:
        self.bound: dict[str, str] = {}
        self.listed = bool(registrations)
        self._signature, self._registrations = signature, list(registrations)

    def options(self, variable: str) -> tuple[str, ...]:
        if variable in self.bound:
            return (self.bound[variable],)
        allowed = _feedable(self._signature.constraints.get(variable, (variable,)))
        if not self._registrations:
            return allowed
        return tuple(each for each in allowed if any(_serves(kernel, variable, each) for kernel in self._registrations))

    def bind(self, variable: str, spelling: str) -> None:
        self._registrations = [kernel for kernel in self._registrations if _serves(kernel, variable, spelling)]
        self.listed &= any(spelling in kernel.get(variable, (spelling,)) for kernel in self._registrations)
        self.bound[variable] = spelling


def _serves(kernel: Mapping[str, Sequence[str]], variable: str, spelling: str) -> bool:
    """ORT runs half precision on a single precision kernel, between Casts."""
    taken = kernel.get(variable)
    return taken is None or spelling in taken or (spelling == HALF and FLOAT in taken) or spelling.startswith("map")


class Support(IntEnum):
    """A kernel of dry CUDA's `LOADS`, and computes nothing."""

    NONE = 0
    LOADS = 1
    RUNS = 2


class Kernels:
    """`probe` says whether the build has a kernel for a model's only node, whatever its attributes.

    The `favoured` element types are drawn more often.
    """

    def __init__(self, build: Capabilities, probe: Callable[[onnx.ModelProto], Support]) -> None:
        self.build, self._probe = build, probe
        self.favoured: Sequence[str] = ()
        self._probed: dict[int, Support] = {}
        self._versions: dict[Key, set[int]] = {}
        for each in onnx.defs.get_all_schemas_with_history():
            if each.domain in ("", "ai.onnx.ml"):
                self._versions.setdefault((each.domain, each.name), set()).add(each.since_version)
        self.opsets = cache(self._opsets)

    def candidates(self) -> list[Key]:
        """Those that are listed, and the standard ones that ORT may expand. With no list, all that have a schema."""
        own = self.build.kernels or self.build.signatures
        return sorted(key for key in {*own, *self._versions} if self.opsets(key))

    def signature(self, key: Key, opset: int) -> Signature | None:
        standard = standard_signature(key[1], key[0], opset)
        if standard:
            return None if standard.deprecated else standard
        entry = entry_for(*key)
        retired = entry and entry.opsets and opset > max(entry.opsets)
        return None if retired else self.build.signatures.get(key)

    def bindings(self, key: Key, signature: Signature) -> Bindings:
        serving = (each for each in self.build.kernels.get(key, ()) if each.serves(signature.since))
        return Bindings(signature, [each.types for each in serving])

    def support(self, identity: object, alone: Callable[[], onnx.ModelProto]) -> Support:
        """A long run meets very many identities, so only their hashes are kept, and not for ever."""
        if (key := hash(identity)) not in self._probed:
            if len(self._probed) == _MOST_PROBES:
                self._probed.clear()
            self._probed[key] = self._probe(alone())
        return self._probed[key]

    def _opsets(self, key: Key) -> tuple[int, ...]:
        """One for each version of its schema. The newest that has a kernel comes first."""
        entry, own = entry_for(*key), self.build.signatures.get(key)
        if entry and entry.opsets:
            return tuple(opset for opset in entry.opsets if self.signature(key, opset))
        versions = {*self._versions.get(key, ()), *([own.since] if own else ())}
        if not key[0]:
            versions = {max(each, OLDEST_OPSET) for each in versions if each <= self.build.max_opset}
        signatures = {opset: found for opset in versions if (found := self.signature(key, opset))}
        return tuple(sorted(signatures, key=lambda opset: (not self.bindings(key, signatures[opset]).listed, -opset)))
