"""Classifies ORT's error messages, and strips them of what varies between models, machines and releases."""

import re
import textwrap
from functools import lru_cache

from ortfuzz.oracles.logs import without_colour

# A whole signature, or a name alone, which has spaces only in its template arguments and after `operator`.
_MSVC_FUNCTION = r"(?:[^\n(]*__cdecl [^\n]*?\)(?: ?const)?|(?:operator \(\)|[^\s<]|<[^\n]*?>(?=::| ))+)"
_BEFORE_A_NAME = "does not exist|Missing Input|producing output"

_Rules = list[tuple[re.Pattern[str], str]]


def _compiled(*rules: tuple[str, str]) -> _Rules:
    return [(re.compile(pattern), replacement) for pattern, replacement in rules]


# Each rule removes one kind of noise, and they apply in order. These remove what surrounds ORT's words.
_WRAPPERS = _compiled(
    # The status prefix repeats in nested errors, and its code changes between releases.
    (r"\[ONNXRuntimeError\] : \d+ : \w+ : ", ""),
    # These wrappers say where an error was caught, not what it is.
    (r"Exception during initialization: |Failed to load model with error: |Load model from .*? failed:", ""),
    (r"This is an invalid model\. |Status Message: |Error: |Type Error: ", ""),
    # An error in a subgraph is wrapped in one about its If, Loop or Scan.
    (r"Node \([^()]*\) Op \((If|Loop|Scan|SequenceMap)\) \[\w+\] Graph attribute inferencing failed: ", ""),
    (r"Non-zero status code returned while running (If|Loop|Scan) node\. Name:'[^']*' ", ""),
    # The checker wraps an error in a subgraph in a description of its node.
    (r"In Node, \(\"[^\"]*\", (If|Loop|Scan),.*? , Error ", ""),
    # The checker names whichever node first reads a value that nothing has produced.
    (r"OpType: \w+(?=\s+is not output of)", ""),
    # These names come from the model, without quotes.
    (r"\S+(?= initializer name is not unique)|(?<=Deserialize tensor )\S+|(?<=mismatch for tensor: )\S+", "_"),
    # Source locations move with every release, and C++ signatures with every compiler. MSVC's paths have backslashes.
    (r"\S*\\\S+\.(?:cc|h|cu|cpp)(?::\d+|\(\d+\)):? (?:" + _MSVC_FUNCTION + " )?", ""),
    (r"\S+\.(?:cc|h|cu|cpp):\d+:? (?:[^\n]*?\)(?: const)?(?: \[with [^\n]*?\](?= ))? |\w[\w:`'-]*(?<!:) )?", ""),
)
# These remove what varies among those words.
_DETAILS = _compiled(
    # Names come from the model. The quoted condition of an assertion is kept, since it names the bug.
    (r"(?<!Assertion )'[^'\s]*'|\"[^\"\s]*\"|(?<!Assertion )(?<=[\s:(])'[^']*'(?!\w)", "_"),
    (r"\b(node|Node|arg|input|output|parameter|Name)[: ] ?\([^()]*\)", r"\1 _"),
    (r"\b(Node|node|name|Name|weight|scale|initializer):\s?\S*", r"\1 _"),
    (rf"({_BEFORE_A_NAME}):.*|\S*/\S+/\S*", "_"),
    # Types, shapes and sizes vary from case to case within one bug.
    (r"tensor\(\w+\)|(?<=from )\w+ to Float8\w+", "T"),
    # Each compiler spells a C++ type in its own way.
    (r"\bN\d+onnxruntime\w+|class onnxruntime::\w+<[^<>]*>", "T"),
    (r"\{[-\d, ]*\}|\[[-\d, ]*\]", "S"),
    (r"0x[0-9a-f]+|-?\b\d+(\.\d+)?\b", "N"),
    (r"\s+", " "),
)
_PREAMBLE = (
    r"Non-zero status code returned while running \w+ node\. Name:'[^']*'|Node \([^()]*\) Op \(\w+\) \[\w+\]|ortfuzz: "
)
_LENGTH, _GIST_LENGTH = 200, 100
_NO_KERNEL_FOR = "there is no kernel for "
_REMEMBERED = 1024
_SAME_SHARE = 0.7
_NEARLY_ALL = 0.88

# In the main graph these show at load, and in a subgraph only when it runs.
_LOST = re.compile(
    "is not a graph input|Missing Input|Failed to find node output|no longer produces|Unsupported OrtValue type"
    r"|but got: \(null\)"
)
_MISSING_KERNEL = re.compile(r"(?:find an implementation for|find kernel for|Provider type for) (?:[\w.]+\.)?(\w+)")


@lru_cache(_REMEMBERED)
def signature(message: str) -> str:
    text = without_colour(message)
    # The rest of such a message lists every kernel that was considered.
    if missing := _MISSING_KERNEL.search(text):
        return _NO_KERNEL_FOR + missing[1]
    return _without(_DETAILS, _without(_WRAPPERS, text)).strip(" .")[:_LENGTH]


def _without(noise: _Rules, text: str) -> str:
    for pattern, replacement in noise:
        text = pattern.sub(replacement, text)
    return text


def _unwrapped(message: str) -> str:
    return re.sub(_PREAMBLE, "", _without(_WRAPPERS, without_colour(message)))


def phrases(message: str) -> list[str]:
    """ORT's own words, in the stretches between the names and numbers that vary."""
    if missing := _MISSING_KERNEL.search(message):
        return [missing[0]]
    text = re.sub(rf"({_BEFORE_A_NAME}):.*|hostname=.*", r"\1", _unwrapped(message))
    return re.split(r"\b[_NST]\b", _without(_DETAILS, text)[:_LENGTH])


def gist(message: str) -> str:
    """ORT's own words, short enough for a title: the first sentence that is no wrapper and no line of C++."""
    before, _, after = _unwrapped(message).partition(" was false.")
    sentence = re.split(r"\.(?:\s|$)| ; ", after.strip() or before.strip())[0]
    return textwrap.shorten(sentence, _GIST_LENGTH, placeholder=" ...")


def similar(first: str, second: str) -> bool:
    """Whether two signatures tell of the same failure, allowing for rewording between releases."""
    a, b = (set(re.findall(r"[A-Za-z_]{2,}", text)) for text in (first, second))
    if first.startswith(_NO_KERNEL_FOR) or second.startswith(_NO_KERNEL_FOR):
        return first == second
    return first == second or len(a & b) >= _SAME_SHARE * max(min(len(a), len(b)), 1)


def same(first: str, second: str) -> bool:
    """Whether two signatures are equal, but for an unquoted name or two in a long message."""
    a, b = set(first.split()), set(second.split())
    return len(a & b) >= _NEARLY_ALL * len(a | b)


def is_shape_conflict(message: str) -> bool:
    return "ShapeInferenceError" in message


def is_inference_error(message: str) -> bool:
    return is_shape_conflict(message) or "Type Error" in message or "TypeInferenceError" in message


def belies_inference(message: str) -> bool:
    """Whether an output was allocated ahead in its inferred shape, and the kernel then asked for another."""
    return bool(re.search("(Got invalid dimensions|Invalid rank|The output OrtValue provided) for output", message))


def is_from_kernel(message: str) -> bool:
    return bool(re.search(r"(contrib_ops|core/providers)/\w+/", message))


def loses_value(message: str) -> bool:
    """Whether nothing produces a value that a graph reads or returns."""
    return bool(_LOST.search(message))


@lru_cache(_REMEMBERED)
def failing_operator(message: str) -> str | None:
    """The innermost one, since an error in a subgraph names its If or Loop first."""
    unnamed = re.sub(r"(?<!\w)'[^']*'(?!\w)", "", message)
    return next(reversed(re.findall(r"(?:while running |Op \(|of operator \()(\w+)(?: node|\))", unnamed)), None)
