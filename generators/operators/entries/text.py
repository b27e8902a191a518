"""Operators on strings, and on sequences of tokens."""

import itertools

import numpy as np

from ortfuzz.generators.dtypes import INT32, INT64, STRING
from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.vocabulary import drawn_from, floats, one_of, some_of, when
from ortfuzz.generators.operators.node import Data, Node
from ortfuzz.generators.operators.shapes import Axes, Broadcast, Size

_FEW = (Axes(each=Size(most=9), most=3),)
_ROW, _ROWS = (Size(most=33),), (Size(most=9), Size(most=33))
_ATOMS = ("a", "b", ".", "[ab]", "[^a]", r"\d", r"\w", r"\W", r"\s", "é", "猫", r"\.", "(a|ab)", "(?:ab)", "[a-é]", "A")
_REPEATS = ("", "", "", "*", "+", "?", "{2}", "{0,2}", "+?")


def _phrases(*pieces: str, longest: int = 6) -> Data:
    def phrase(rng: np.random.Generator) -> str:
        return "".join(pieces[at] for at in rng.integers(len(pieces), size=rng.integers(longest + 1)))

    return lambda rng, shape: drawn_from(*[phrase(rng) for _ in range(24)])(rng, shape)


def _letters(n: Node) -> tuple[str, ...]:
    return ("a", "b", "a", "ab", *(("é", "猫", "😀") if n.choose("past ASCII", False, True) else ()))


@operator("StringConcat", exact=True)
def concatenation(n: Node) -> None:
    n.tensor(1, Broadcast(n.tensor(0, (Axes(each=Size(most=17), most=4),))))


@operator("StringSplit", exact=True, weight=8)
def split(n: Node) -> None:
    delimiter = n.argument("delimiter", ",", " ", "", "ab", "aa", "é", ", ", ".")
    n.argument("maxsplit", 1, 0, 2, 100)
    blanks = ("\t", "\n") if n.rarely("other whitespace", 6) else ()
    shape = n.tensor(0, _FEW, data=_phrases(*_letters(n), " ", *[delimiter or " "] * 3, *blanks))
    n.output(0, (*shape, -1))


@operator("StringNormalizer", exact=True, weight=6)
def normalizer(n: Node) -> None:
    words = ["a", "A", "ab", "Ab", "AB", "a b", "", "1"]
    words += when(n.choose("past ASCII", False, True), "é", "É", "Да", "дА", "猫", "😀a")
    shape = n.tensor(0, _ROW, (1, *_ROW), data=drawn_from(*words))
    n.mode("case_change_action", "LOWER", "UPPER", "NONE")
    n.flag("is_case_sensitive")
    n.argument("stopwords", *(some_of(n, "stopwords", words, count) for count in (1, 3, len(words))))
    # Few machines have the default locale installed.
    n.argument("locale", *["C.UTF-8"] * 15, "C", present=not n.rarely("default locale"))
    n.output(0, (*shape[:-1], -1))


@operator("RegexFullMatch", exact=True, weight=5)
def full_match(n: Node) -> None:
    count = n.choose("terms", 1, 2, 2, 3, 0)
    terms = map("".join, zip(n.picks("atom", count, *_ATOMS), n.picks("repeat", count, *_REPEATS), strict=True))
    pattern = n.choose("joint", "", "", "|").join(terms)
    n.argument(
        "pattern", n.choose("frame", "{}", "{}", "^{}$", "(?i){}", "(?s){}.*").replace("{}", pattern), present=True
    )
    n.tensor(0, _FEW, data=_phrases(*_letters(n), "A", "1", " ", ".", "\n", longest=3))


@operator("com.microsoft.Tokenizer", exact=True, weight=8)
def tokenizer(n: Node) -> None:
    shape = n.tensor(0, _ROW, _ROWS, data=_phrases(*_letters(n), " ", " ", ",", "1"))
    n.output(0, (*shape, -1) if all(shape) else shape)
    separators = n.choose("separators", [" "], [""], [" ", ","], ["ab", "a"], ["a|ab"], ["[ ,]+"], ["é"], ["b", "ab"])
    token = n.choose("token", "[a-z]+", ".", r"\w+", "a|ab", "[^ ]+", "..", "a*", "é+|猫", r"\d|b+")
    rule = one_of(n, n.choose("mode", "separators", "tokenexp"), separators=separators, tokenexp=token)
    n.require(rule, "separators or tokenexp must not be empty")
    by_character = rule in ([""], ".")
    least = n.argument("mincharnum", 1, *(() if by_character else (1, 2, 3)))
    n.require(least == 1 or (least > 1 and not by_character), "mincharnum must be positive, and 1 for characters")
    n.argument("mark", 0, 1)
    n.argument("pad_value", "#", "", "猫")


@operator("TfIdfVectorizer", exact=True, weight=12)
def term_frequencies(n: Node) -> None:
    dtype = n.choose("tokens", INT64, INT32, STRING)
    tokens = ["a", "é", ""] if dtype == STRING else [1, 0, -2 if dtype == INT32 else 2**32 + 1]
    shape = n.tensor(0, _ROW, _ROWS, dtype=dtype, data=drawn_from(*tokens, *tokens, "b" if dtype == STRING else 7))
    n.limit(shape[:-1] == (0,), "takes no empty batch", "core/providers/cpu/nn/tfidfvectorizer.cc")
    longest = n.choose("longest in the pool", 2, 1, 3, 4)
    counts = [*n.picks("grams", longest - 1, 2, 0, 3), n.choose("longest grams", 3, 1, 9)]
    groups = [
        some_of(n, f"grams {length}", list(itertools.product(tokens, repeat=length)), count)
        for length, count in enumerate(counts, 1)
    ]
    items = [[token for gram in group for token in gram] for group in groups]
    flat, total = list(itertools.chain(*items)), sum(map(len, groups))
    one_of(n, "pool_strings" if dtype == STRING else "pool_int64s", pool_int64s=flat, pool_strings=flat)
    n.argument("ngram_counts", [0, *itertools.accumulate(map(len, items[:-1]))])
    scattered = (some_of(n, "indexes", range(total + gaps), total) for gaps in (0, 3))
    indexes = n.argument("ngram_indexes", *[list(range(total))] * 4, *scattered)
    n.require(min(indexes) >= 0, "ngram_indexes must not be negative")
    weights = n.argument("weights", floats(n, "weights", total, -1, 3))
    n.require(weights is None or len(weights) == len(indexes), "weights must be as long as ngram_indexes")
    most = n.argument("max_gram_length", *range(longest, 0, -1))
    least = n.argument("min_gram_length", *range(1, min(most, 4) + 1))
    n.require(1 <= least <= most, "min_gram_length must be from 1 to max_gram_length")
    n.require(n.argument("max_skip_count", 0, 1, 2, 5, 40) >= 0, "max_skip_count must not be negative")
    n.mode("mode", "TF", "IDF", "TFIDF")
    n.output(0, (*shape[:-1], max(indexes) + 1))
