"""Reads whether ORT itself says that it lacks something. A demand, an assertion or a library's status does not."""

import re

from ortfuzz.oracles.signatures import loses_value

TOO_NEW = re.compile(r"Unsupported model IR version|official released onnx opset|is under development")
NO_OPERATOR = re.compile(
    rf"{TOO_NEW.pattern}|not a registered function/op|No Op registered|Unrecognized attribute"
    r"|(input|output) size \d+ not in range"
)
NO_KERNEL = re.compile(
    r"Could not find an implementation|Failed to find kernel|Kernel not found|Provider type for .* is not set"
)
NOT_SUPPORTED = re.compile(
    r"NOT_IMPLEMENTED|[Nn]ot (yet |currently )?(be )?(supported|implemented|defined for)|[Uu]nsupported"
    r"|(does not|doesn't|do not) support|[Oo]nly support|support(s|ed)? only"
    r"|(is|are) only (supported|available|implemented)"
    r"|\b[Oo]nly [^.]{1,40} (is|are) supported|is not handled| supports \w+=|not currently registered"
)
LIBRARY_STATUS = re.compile(r"\bCU(?:DA|DNN|BLAS|FFT|RAND|SPARSE)\w* (?:failure|error)|\bCU[A-Z]+_STATUS_|\bcudaError")
_NOT_ORTS_WORDS = re.compile(
    # The status of a library that ORT called, and all that follows it.
    rf"(?:{LIBRARY_STATUS.pattern}).*"
    # Names from the model.
    r"|(?<!\w)'[^']*'(?!\w)|\"[^\"]*\"|\b(?:[Nn]ode|arg|input|output|parameter):? ?\([^()]*\)"
    r"|(?<=Missing Input: ).*|(?<=with name ).*|(?<=for output: ).*",
    re.DOTALL,
)


def says(words: re.Pattern[str], message: str) -> bool:
    return bool(words.search(message) and words.search(_NOT_ORTS_WORDS.sub("_", message)))


def is_absent(message: str) -> bool:
    """Whether a build says that it lacks an opset, an operator, a slot or a kernel."""
    return says(NO_OPERATOR, message) or says(NO_KERNEL, message)


def declines(message: str) -> bool:
    """Whether it has those, and calls the form unsupported. ORT says that of a value which it has lost, too."""
    return says(NOT_SUPPORTED, message) and not (is_absent(message) or loses_value(message))


def is_unsupported(message: str) -> bool:
    return is_absent(message) or declines(message)
