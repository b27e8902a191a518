"""C++ names, cut down to what a reader searches the source for."""

import ctypes
import re
from functools import cache

_TEMPLATE = re.compile(r"<[^<>]*>")
_ANONYMOUS = re.compile(r"(\(anonymous namespace\)|\{anonymous\})::|\[abi:\w+\]")


@cache
def _runtime() -> ctypes.CDLL:
    # Every build of ORT for Linux links it.
    return ctypes.CDLL("libstdc++.so.6")


def demangled(name: str) -> str:
    """The name itself, if it is not a mangled one."""
    demangle = _runtime()["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    text = ctypes.c_void_p(demangle(name.encode(), None, None, None))
    if not text:
        return name
    result = ctypes.string_at(text).decode()
    _runtime().free(text)
    return result


def qualified(signature: str) -> str:
    """Without result, template arguments and parameters. A lambda goes by the function that it is written in."""
    text, count = _ANONYMOUS.sub("", signature).replace("operator()", "operator#"), 1
    while count:
        text, count = _TEMPLATE.subn("", text)
    return text.partition("(")[0].strip().rpartition(" ")[2].lstrip("*&").replace("operator#", "operator()")
