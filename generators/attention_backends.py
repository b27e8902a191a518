"""CUDA's attention backends, and the settings that select them."""

ATTENTION_OPERATORS = frozenset(["Attention", "GroupQueryAttention", "MultiHeadAttention"])

# The `sdpa_kernel` provider option and the environment that make each backend the first eligible one.
BACKENDS: dict[str, tuple[str, dict[str, str]]] = {
    "the default": ("", {}),
    "XQA": ("16", {"ORT_ENABLE_XQA": "1"}),
    "cuDNN": ("8", {"ORT_ENABLE_XQA": "0"}),
    "flash": ("1", {"ORT_ENABLE_XQA": "0", "ORT_DISABLE_FLASH_DECODE": "1"}),
    "fast decode": ("1", {"ORT_ENABLE_XQA": "0"}),
    "memory-efficient": ("2", {"ORT_ENABLE_XQA": "0"}),
    "math": ("16", {"ORT_ENABLE_XQA": "0"}),
}
# Beside the default, those that can run without a cache bound to one buffer.
UNBOUND_BACKENDS = ("flash", "memory-efficient", "math")
