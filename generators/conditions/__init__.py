"""The facts about a case that a bug may turn on, and the edits that take each away.

Each kind of fact is one function in a module here. It is given a case, and yields the facts of its kind.
"""

from ortfuzz.generators.conditions import session, scaling, attributes, operands, wiring  # isort: skip
from ortfuzz.generators.conditions.condition import KINDS, Condition, Fact, Kind
from ortfuzz.generators.conditions.specimen import Specimen

__all__ = ["KINDS", "Condition", "Fact", "Kind", "Specimen", "attributes", "operands", "scaling", "session", "wiring"]
