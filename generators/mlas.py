"""The operators that call MLAS, ORT's library of kernels for each instruction set."""

import re

_PRODUCTS = r"^(Fused|Transpose)?(Gemm|MatMul)$|^Einsum$|^(Fused)?Conv(Transpose)?$|^(LSTM|GRU|Attention)$"
_INTEGER_PRODUCTS = r"Integer|QGemm|QLinear(MatMul|Conv)|DynamicQuantize(MatMul|LSTM)|QAttention"
# What the files of MLAS are named after, and the operators that call them. The first row that fits is taken.
CALLERS = (
    ("nbit|q[248]|lut|blkq|bl[ae]s", r"MatMulNBits|MatMulFpQ4|QMoE"),
    ("attn|attention|qkv", r"Attention"),
    ("rotary", r"Rotary|GroupQueryAttention"),
    ("qladd|qlmul", r"QLinear(Add|Mul)"),
    ("qlgavg", r"QLinearGlobalAveragePool"),
    ("convsym|qdwconv", r"QLinearConv"),
    ("qgemm|qgemv|qpost|symqgemm|saturation", _INTEGER_PRODUCTS),
    ("quantize", r"^(Dynamic|De)?[Qq]uantizeLinear$|QLinear(MatMul|Conv)"),
    ("pool", r"Pool"),
    ("nchwc|reorder", r"nchwc\.|^Conv$"),
    ("conv", r"^(nchwc\.|Fused|Nhwc)?Conv(Transpose)?$"),
    ("gem[mv]|fgemm", _PRODUCTS),
    ("compute|softmax|^exp", r"Softmax$|^Exp$|^(MultiHead)?Attention$"),
    ("erf|gelu", r"Erf|Gelu"),
    ("logistic|silu|sigmoid", r"Sigmoid$|QuickGelu|^(LSTM|GRU)$"),
    ("tanh", r"Tanh$|FastGelu|^(LSTM|GRU)$"),
    ("activat", r"^Fused(Conv|Gemm)$|nchwc\.Conv"),
    ("transpose", r"^Transpose$|^QLinearConv$"),
    ("cast|cvt|fp16", r"^Cast(Like)?$"),
    ("layernorm|rmsnorm", r"LayerNormalization|RMSNormalization"),
    ("eltwise", r"^(Add|Mul)$|GroupQueryAttention"),
    ("min_?max", r"DynamicQuantize"),
)


def uses_mlas(name: str) -> bool:
    return any(re.search(operators, name.removeprefix("com.microsoft.")) for _, operators in CALLERS)
