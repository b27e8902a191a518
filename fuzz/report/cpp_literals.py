"""Spells text, bytes and numbers in C++."""

import math
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

# By numpy's name. ORT's public and inner headers name the halves differently.
PLAIN_TYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    "object": "std::string",
}
_WIDTH = 100


def comment(text: str) -> str:
    """A backslash, spelled out or as a trigraph, would carry the comment on into the next line."""
    return re.sub(r"[^ -~]|\\|\?\?", " ", text).rstrip()


def _escaped(content: bytes) -> list[str]:
    return [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in content]


def quoted(text: str) -> str:
    return f'"{"".join(_escaped(text.encode(errors="replace")))}"'


def byte_string(content: bytes) -> str:
    escaped = _escaped(content)
    lines = (f'"{"".join(escaped[at : at + _WIDTH // 3])}"' for at in range(0, len(escaped) or 1, _WIDTH // 3))
    return "std::string(\n      " + "\n      ".join(lines) + f",\n      {len(content)})"


def literal(value: Any, cpp_type: str) -> str:
    if cpp_type == "std::string":
        return f"std::string({quoted(value)}, {len(value.encode())})" if "\0" in value else quoted(value)
    if cpp_type == "bool":
        return str(value).lower()
    if "int" in cpp_type:
        return "std::numeric_limits<int64_t>::min()" if value == -(2**63) else f"{value}{'ULL' * (value >= 2**63)}"
    if "Float16" in cpp_type:
        return f"{cpp_type}({literal(value, 'float')})"
    if not math.isfinite(value):
        special = "quiet_NaN" if math.isnan(value) else "infinity"
        return f"{'-' * (value < 0)}std::numeric_limits<{cpp_type}>::{special}()"
    return repr(float(value)) if cpp_type == "double" else f"{np.float32(value)!s}f"


def listed(values: Iterable[Any], cpp_type: str) -> str:
    joined = ", ".join(literal(each, cpp_type) for each in values)
    lines = [joined] if cpp_type == "std::string" else textwrap.wrap(joined, _WIDTH, break_on_hyphens=False)
    return "{" + "\n      ".join(lines) + "}"
