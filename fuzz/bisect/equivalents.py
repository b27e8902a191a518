"""Declares a model at the lowest IR version and opset that mean the same, for builds too old for its own."""

from dataclasses import replace

import onnx

from ortfuzz.generators.case import Case
from ortfuzz.generators.protos import all_nodes, copy_of, domain_of, opset_lists, opsets
from ortfuzz.generators.signature import schema
from ortfuzz.generators.validator import checker_error

_OLDEST_OPSET = 7
_OLDEST_IR = 7


def lowest_equivalent(case: Case, max_opset: int) -> Case | None:
    """None unless every operator keeps its definition, and the model stays as valid as it was.

    The opset is lowered no further than the build needs, since optimizers match on it.
    """
    model, declared = copy_of(case.model), opsets(case.model).get("", 0)
    schemas = [schema(node.op_type, "", declared) for node in all_nodes(model) if not domain_of(node)]
    needed = max([each.since_version for each in schemas if each], default=_OLDEST_OPSET)
    if needed > max_opset or case.path:
        return None
    for opset in (each for imports in opset_lists(model) for each in imports if not domain_of(each)):
        opset.version = min(declared, max_opset)
    lowest = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", max(needed, _OLDEST_OPSET))])
    model.ir_version = min(model.ir_version, max(lowest, 8 if model.functions else _OLDEST_IR))
    return None if checker_error(model) and not checker_error(case.model) else replace(case, model=model)
