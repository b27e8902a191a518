"""Names what a clean case has left untested in its own graph. It takes the reference again, so campaigns do not ask."""

import numpy as np

from ortfuzz.generators.value import parts
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.reference.inspection import Inspector
from ortfuzz.oracles.reference.kernel import Unevaluable


def open_elements(arbiter: Arbiter, name: str) -> str:
    """Of one output, in words. Empty if there are none."""
    held = arbiter.evaluation.outputs[name]
    count = 0 if isinstance(held, Unevaluable) else len(parts(held))
    tensors = [each for at in range(count) if (each := arbiter.expected((name, at))) is not None]
    left_open, size = sum(map(np.ma.count_masked, tensors)), sum(each.size for each in tensors)
    return f"the spec leaves {left_open:,} of its {size:,} elements open" if left_open else ""


def idle_subgraphs(inspection: Inspector | Exception) -> dict[str, str]:
    paths = inspection.idle if isinstance(inspection, Inspector) else []
    names = (" in ".join(f"the {attribute} of {node!r}" for node, attribute in reversed(path)) for path in paths)
    return dict.fromkeys(names, "no input is known to lead there")


def untested_parts(evidence: Evidence) -> dict[str, str]:
    arbiter = evidence.arbiter
    outputs = (
        {f"output {name!r}": open_elements(arbiter, name) for name in arbiter.evaluation.outputs} if arbiter else {}
    )
    return {what: why for what, why in outputs.items() if why} | idle_subgraphs(evidence.inspection)
