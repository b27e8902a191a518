"""Facts about the operands that say how an image's sizes change, with an entry for each of its axes."""

from collections.abc import Iterator

import numpy as np

from ortfuzz.generators.conditions.condition import Fact, fact_of, kind
from ortfuzz.generators.conditions.specimen import Operand, Specimen
from ortfuzz.generators.value import Array

_OUTER_AXES = 2


def _per_axis(specimen: Specimen) -> Iterator[tuple[Operand, Array, tuple[int, ...]]]:
    for each in (each for each in specimen.operands if each.formal.name in ("scales", "sizes")):
        data, array = specimen.types.get(each.node.input[0]), specimen.leaves.get(each.name)
        if array is not None and data and data.static and array.shape == (len(data.dims),):
            yield each, array, data.dims


@kind("gives a size that is not whole")
def uneven_scale(specimen: Specimen) -> Iterator[Fact]:
    for each, scales, shape in _per_axis(specimen):
        if (uneven := scales * shape % 1 != 0).any():
            whole = np.where(uneven, np.ceil(scales), scales)
            yield fact_of(each, [(False, specimen.with_leaves({each.name: whole}))])


@kind("changes the batch or the channels")
def outer_axes(specimen: Specimen) -> Iterator[Fact]:
    """Kernels have their fast paths for the other axes."""
    for each, array, shape in _per_axis(specimen):
        kept = array.copy()
        kept[:_OUTER_AXES] = shape[:_OUTER_AXES] if each.formal.name == "sizes" else 1
        if len(shape) > _OUTER_AXES and (kept != array).any():
            yield fact_of(each, [(False, specimen.with_leaves({each.name: kept}))])
