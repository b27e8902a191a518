"""Why a case that came in a file is not run: it could make ORT read or write other files."""

import onnx

from ortfuzz.generators.case import Case
from ortfuzz.generators.known_options import TABLES
from ortfuzz.generators.protos import all_nodes


def why_refused(case: Case) -> str:
    """The empty text for a case that may be run."""
    if case.settings.refused:
        named = ", ".join(f"the {TABLES[each.table].entry} {each.key!r}" for each in case.settings.refused)
        return f"its settings have {named}, which ortfuzz does not know to be harmless"
    for node in all_nodes(case.model):
        if node.op_type == "EPContext" and any(map(_names_a_file, node.attribute)):
            return f"its EPContext node {node.name!r} names a file. Use the model that it was compiled from"
    return ""


def _names_a_file(attribute: onnx.AttributeProto) -> bool:
    if attribute.name == "embed_mode":
        return attribute.i != 1 or bool(attribute.ref_attr_name)
    return attribute.name == "onnx_model_filename" and bool(attribute.s or attribute.ref_attr_name)
