"""Names the files and folders of a store: `CULPRIT/ID/` for a crasher, and `variants/ID/` within that."""

import re
from pathlib import Path

STATE = ".state"
MANIFEST = "finding.json"
REACH = "reach.json"
SCRIPT = "repro.py"
VARIANTS = "variants"
ID = re.compile("[0-9a-f]{8}")


def slug(text: str, length: int) -> str:
    """In ASCII letters, digits and dashes alone."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text)[:length].strip("-")


def group_folder(crasher: Path) -> Path:
    """A crasher's own, or that of the crasher whose variant it is."""
    return group_folder(crasher.parent.parent) if crasher.parent.name == VARIANTS else crasher


def laid_out_from(crasher: Path) -> Path:
    """The folder of its store, if it is still where a store has put it."""
    leader = group_folder(crasher)
    return leader.parent.parent if ID.fullmatch(leader.name) else leader.parent
