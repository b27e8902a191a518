import random
from collections import Counter

from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.recipe import Recipe


def test_an_untried_type_comes_first_and_the_default_keeps_its_share():
    def drawn(seed, is_stale):
        choices = Choices(Recipe("Op"), random.Random(seed), is_stale=is_stale)
        return choices.pick("dtype", "T", ["float", "double", "int8", "bool"], "{}")

    even = Counter(drawn(seed, lambda kind, twist: True) for seed in range(1000))
    steered = Counter(drawn(seed, lambda kind, twist: twist.how != "bool") for seed in range(1000))
    assert steered["bool"] > 1.5 * even["bool"]
    assert steered["float"] == even["float"] > 200
