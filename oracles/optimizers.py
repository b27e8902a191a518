"""What ORT's log does not say about its optimizers."""

import re
from collections.abc import Mapping

import onnx

from ortfuzz.generators.operators import all_entries

# The rewrite rules inside each rule-based transformer, by the names that disable them. Rules are never logged.
RULES: dict[str, tuple[str, ...]] = {
    "Level1_RuleBasedTransformer": (
        "EliminateIdentity",
        "EliminateSlice",
        "UnsqueezeElimination",
        "EliminateDropout",
        "ExpandElimination",
        "CastElimination",
        "CastChainElimination",
        "PreShapeNodeElimination",
        "NoopElimination",
        "DivMulFusion",
        "FuseReluClip",
        "GemmSumFusion",
        "GemmTransposeFusion",
        "NotWhereFusion",
        "ConvAddFusion",
        "ConvMulFusion",
        "ConvBNFusion",
        "Pad_Fusion",
        "MatMul_BatchNormalization_Fusion",
        "LabelEncoderFusion",
    ),
    "Level2_RuleBasedTransformer": ("ClipQuantRewrite", "ReluQuantRewrite", "GemmTransposeFusion"),
}

_TIDYING = (
    "ConstantFolding",
    "ConstantSharing",
    "FuseFp16InitializerToFp32NodeTransformer",
    "EnsureUniqueDQForNodeUnit",
)


def is_enabler(name: str) -> bool:
    """Whether a pass mostly tidies up. When it shares the blame with a fusion, it has only opened the way."""
    return "Eliminat" in name or name in _TIDYING


def code_of(optimizer: str) -> str:
    """One optimizer can be registered under several names."""
    return re.sub(r"(L\d|_CPUExecutionProvider)$", "", optimizer)


def hosts(name: str) -> list[str]:
    """The names under which an optimizer appears in the log."""
    return [host for host, rules in RULES.items() if name in rules] or [name]


def anchors(name: str) -> list[str]:
    """The operators that an optimizer is likely to start from. ORT names most optimizers after them."""
    operators = {schema.name for schema in onnx.defs.get_all_schemas()} | {op for _, op in all_entries()}
    return sorted(op for op in operators if len(op) > 2 and op.lower().removesuffix("alization") in name.lower())


def runtime_fusions(config: Mapping[str, str]) -> list[str]:
    """The session's keys that switch on a fusion inside the CUDA provider. No log tells of those."""
    return [key for key, value in config.items() if key.startswith("ep.cuda.runtime_fusion.") and value == "1"]
