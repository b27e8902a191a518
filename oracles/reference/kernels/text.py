"""Operators on strings, and on sequences of tokens."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.value import Array, strings
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, kernel
from ortfuzz.oracles.reference.kernels.regexes import compiled, longest_match

_BLANKS = " \t\n\r\f\v"
_CASES: dict[str, Callable[[str], str]] = {"LOWER": str.lower, "UPPER": str.upper, "NONE": str}


def _texts(x: Array) -> list[str]:
    return [each.decode() if isinstance(each, bytes) else each for each in x.ravel().tolist()]


def _table(rows: Sequence[Sequence[str]], shape: Sequence[int], padding: str) -> Array:
    width = max(map(len, rows), default=0)
    return strings((each for row in rows for each in (*row, *[padding] * (width - len(row)))), (*shape, width))


@kernel("StringConcat")
def _concatenation(call: Invocation, x: Array, y: Array) -> Array:
    joined = np.asarray(np.add(x, y), object)
    return strings(joined.flat, joined.shape)


@kernel("StringSplit")
def _split(call: Invocation, x: Array) -> list[Array]:
    texts, delimiter, most = _texts(x), call.get("delimiter") or None, call.get("maxsplit")
    if most is not None and most < 0:
        raise Undefined("maxsplit is negative")
    rows = [text.split(delimiter, -1 if most is None else most) for text in texts]
    pieces, counts = _table(rows, x.shape, ""), np.array(list(map(len, rows)), np.int64).reshape(x.shape)
    if delimiter:
        if texts and not any(texts):
            raise Arbitrary("an empty string may have one substring, or none", pieces, counts)
        return [pieces, np.ma.array(counts, mask=x == "")]
    if any(each.isspace() and each not in _BLANKS for each in "".join(texts)):
        raise Arbitrary("the spec does not say which characters past ASCII's are whitespace", pieces, counts)
    # The rest after the last split both "is added" and has its trailing whitespace removed.
    return [np.ma.array(pieces, mask=[each != each.rstrip() for each in pieces.flat]), counts]


def _has_plain_case(letter: str, locale: str) -> bool:
    """Whether every library maps it to the same one letter."""
    if letter.lower() == letter.upper() or letter.isascii():
        return not (letter in "iI" and locale.startswith(("tr", "az")))
    one_to_one = letter in (letter.lower().upper(), letter.upper().lower()) and len(letter.upper()) == 1
    return one_to_one and letter < "\u0460" and letter not in "Σσ" and "utf" in locale.lower()


@kernel("StringNormalizer")
def _normalizer(call: Invocation, x: Array) -> Array:
    if not x.size:
        raise Undefined("the spec does not say whether no strings give none, or an empty one")
    texts, stopwords, action = _texts(x), call.get("stopwords", []), call.get("case_change_action", "NONE")
    folds = bool(stopwords) and not call.get("is_case_sensitive")
    key, change = _CASES["LOWER" if folds else "NONE"], _CASES[action]
    stopped = set(map(key, stopwords))
    kept = [change(text) for text in texts if key(text) not in stopped] or [""]
    result, locale = strings(kept, (*x.shape[:-1], -1)), call.get("locale") or "en_US.UTF-8"
    letters = {*"".join([*texts, *stopwords])}
    if "utf" not in locale.lower() and not "".join(letters).isascii():
        raise Undefined("the locale may lack these characters")
    if (folds or action != "NONE") and not all(_has_plain_case(each, locale) for each in letters):
        raise Arbitrary("the case of these letters depends on the locale", result)
    return result


@kernel("RegexFullMatch")
def _full_match(call: Invocation, x: Array) -> Array:
    if call.get("pattern") is None:
        raise Undefined("there is no pattern")
    pattern = compiled(call.get("pattern"), _texts(x))
    return np.array([bool(pattern.fullmatch(text)) for text in _texts(x)], bool).reshape(x.shape)


def _matches(pattern: re.Pattern[str], text: str, least: int) -> list[tuple[int, int]]:
    spans, start = [], 0
    while start < len(text):
        end = longest_match(pattern, text, start)
        if end is not None and end - start >= least:
            spans.append((start, end))
            start = end
        else:
            start += 1
    return spans


def _between(pattern: re.Pattern[str], text: str) -> list[str]:
    if pattern.fullmatch(""):
        raise Undefined("a separator matches the empty string")
    edges = [0, *itertools.chain(*_matches(pattern, text, 1)), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


@kernel("com.microsoft:Tokenizer")
def _tokenizer(call: Invocation, x: Array) -> Array:
    texts, separators, least = _texts(x), call.get("separators"), call.get("mincharnum")
    if not texts:
        if x.shape[-1]:
            raise Undefined("the docs give no shape for a batch of no rows")
        return x
    if separators == [""] or call.get("tokenexp") == ".":
        rows = [list(text) for text in texts]
    elif separators:
        rows = [[text] for text in texts]
        for pattern in [compiled(each, texts) for each in separators]:
            rows = [[each for part in row for each in _between(pattern, part) if len(each) >= least] for row in rows]
    else:
        pattern = compiled(call.get("tokenexp"), texts)
        rows = [[text[start:end] for start, end in _matches(pattern, text, least)] for text in texts]
    if call.get("mark") and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    return _table(rows, x.shape, call.get("pad_value"))


def _pooled_grams(call: Invocation) -> list[tuple[Any, ...]]:
    pool = call.get("pool_strings") or call.get("pool_int64s")
    groups = [pool[start:end] for start, end in itertools.pairwise([*call.get("ngram_counts"), len(pool)])]
    grams = [tuple(group[at : at + n]) for n, group in enumerate(groups, 1) for at in range(0, len(group), n)]
    if any(len(group) % n for n, group in enumerate(groups, 1)) or len(grams) != len(call.get("ngram_indexes")):
        raise InvalidGraph("TfIdfVectorizer: the pool must hold a whole n-gram for each of ngram_indexes")
    if len({*grams}) < len(grams) or len({*call.get("ngram_indexes")}) < len(grams):
        raise Undefined("an n-gram or its coordinate is repeated")
    return grams


def _gram_counts(call: Invocation, row: list[Any]) -> Counter[tuple[Any, ...]]:
    counts: Counter[tuple[Any, ...]] = Counter()
    for length in range(call.get("min_gram_length"), min(call.get("max_gram_length"), len(row)) + 1):
        for stride in range(1, min(call.get("max_skip_count"), len(row)) + 2 if length > 1 else 2):
            counts.update(zip(*(row[at * stride :] for at in range(length)), strict=False))
    return counts


@kernel("TfIdfVectorizer")
def _term_frequencies(call: Invocation, x: Array) -> Array:
    grams, indexes, mode = _pooled_grams(call), call.get("ngram_indexes"), call.get("mode")
    rows = [_gram_counts(call, row) for row in np.atleast_2d(x).tolist()]
    counts = np.array([[row[gram] for gram in grams] for row in rows], float).reshape(len(rows), len(grams))
    weights = np.array(1.0 if mode == "TF" else call.get("weights") or 1.0)
    y = np.zeros((len(rows), max(indexes) + 1))
    y[:, indexes] = (np.minimum(counts, 1) if mode == "IDF" else counts) * weights
    return y.reshape(*x.shape[:-1], y.shape[1])
