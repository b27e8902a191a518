"""Draws the session settings that choose another kernel. The build says which there are, so a new one is drawn too."""

import random
import re
from collections.abc import Sequence
from functools import cache

import onnx

from ortfuzz.generators import workspace_keys
from ortfuzz.generators.known_options import INTEGERS, TABLES

_SHARE, _FAVOURED_SHARE = 0.2, 0.5
_ANY_PRODUCT = "MatMul|Gemm|Conv|LSTM|GRU|Attention"
# A word of a key, and the operators that it bears on. The first row that fits is taken.
_OPERATORS = (
    ("lut|nbit|fpa_intb", "MatMulNBits"),
    ("moe", "MoE"),
    ("dsa_", "DynamicSparseAttention"),
    ("gated_delta_net", "GatedDeltaNet"),
    ("matmul_packed", "MatMulPacked"),
    ("conv|nchwc", "Conv"),
    ("attention|gqa|sdpa", "Attention"),
    ("^mlas|gemm", _ANY_PRODUCT),
)
# These have cases of their own.
_APART = re.compile(rf"runtime_fusion|{re.escape(workspace_keys.BOUND)}")


def undrawn(keys: Sequence[str]) -> list[str]:
    """Those that may name a file, or that no operator is known for."""
    return [key for key in keys if not (_APART.search(key) or _operators_of(key))]


@cache
def _operators_of(key: str) -> str:
    if _APART.search(key) or not TABLES["config"].is_harmless(key, "1"):
        return ""
    return next((operators for word, operators in _OPERATORS if re.search(word, key)), "")


class Switches:
    """Each of the `favoured` keys is tried on any operator."""

    def __init__(self, keys: Sequence[str], favoured: Sequence[str] = ()) -> None:
        self._keys = [key for key in keys if _operators_of(key)]
        self._favoured = [key for key in favoured if TABLES["config"].is_harmless(key, "1")]
        self._for = cache(self._bearing_on)

    def draw(self, model: onnx.ModelProto, rng: random.Random) -> tuple[str, str] | None:
        """A key and its value, for some of the models that one bears on."""
        if self._favoured and rng.random() < _FAVOURED_SHARE:
            keys = self._favoured
        elif rng.random() < _SHARE:
            keys = [key for node in model.graph.node for key in self._for(node.op_type)]
        else:
            return None
        if not keys:
            return None
        key = rng.choice(keys)
        return key, rng.choice(("1", "16", "64") if key in INTEGERS else ("1", "1", "1", "0"))

    def _bearing_on(self, operator: str) -> list[str]:
        """A key that is made for this very operator counts for more."""
        fitting = (key for key in self._keys if re.search(_operators_of(key), operator))
        return [key for key in fitting for _ in range(1 if _operators_of(key) == _ANY_PRODUCT else 3)]
