"""The config keys, provider options and variables that are known to name no file, library or address.

Only these are taken from a file, since a crasher or a test case may come from anyone.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from ortfuzz.generators import workspace_keys
from ortfuzz.generators.attributes import ATTRIBUTES, attribute_value


def _keys(**areas: str) -> frozenset[str]:
    return frozenset(f"{area}.{name}" for area, names in areas.items() for name in names.split())


# ORT takes any text but "1" for off.
SWITCHES = _keys(
    session="""allow_released_opsets_only disable_aot_function_inlining disable_cpu_ep_fallback
        disable_double_qdq_remover disable_model_compile disable_prepacking disable_qdq_constant_folding
        disable_quant_qdq enable_dq_matmulnbits_fusion enable_quant_qdq_cleanup enable_saved_runtime_optimizations
        fail_on_suboptimal_compiled_model force_spinning_stop inter_op.allow_spinning intra_op.allow_spinning
        prepack.enable_parallel qdqisint8allowed record_ep_graph_assignment_info
        save_external_prepacked_constant_initializers set_denormal_as_zero strict_shape_type_inference
        strict_workspace_verification use_device_allocator_for_initializers use_env_allocators
        use_external_initializer_file_buffers_directly use_memory_mapped_ort_model use_ort_model_bytes_directly
        use_ort_model_bytes_for_initializers x64quantprecision""",
    optimization="enable_cast_chain_elimination enable_gelu_approximation",
    mlas="disable_kleidiai enable_gemm_fastmath_arm64_bfloat16 use_lut_gemm",
    ep="context_embed_mode share_ep_contexts stop_share_ep_contexts",
)
INTEGERS = _keys(
    session="""dynamic_block_base function_expansion_byte_limit function_expansion_node_limit
        graph_optimizations_loop_level inter_op.spin_backoff_max inter_op.spin_duration_us intra_op.spin_backoff_max
        intra_op.spin_duration_us optimized_model_external_initializers_min_size_in_bytes
        qdq_matmulnbits_accuracy_level qdq_matmulnbits_block_size""",
    optimization="constant_folding_max_output_size_in_bytes",
    mlas="kleidiai.conv_igemm_max_work nchwc_pointwise_conv_max_input_channel_batch",
)
_OTHERS = _keys(
    session="""external_data_loader.chunk_bytes external_data_loader.min_size_bytes
        external_data_loader.pinned_memory_bytes external_data_loader.threads gqa_value_layout
        intra_op_thread_affinities kernel_dispatch_policy layer_assignment_settings load_model_format
        max_shape_override name_based_layer_assignment paged_attention.skip_input_sanitizer save_model_format""",
    optimization="disable_specified_optimizers enable_memory_probe_recompute_config minimal_build_optimizations",
    mlas="nchwc_depthwise_sliding qnbit.force_fp32",
    ep="""context_node_name_prefix cpu.qmoe_deferred_scale dynamic.workload_type nnapi.partitioning_stop_ops
        cuda.dsa_decode_int8_tc cuda.dsa_decode_int8_tc_tiles_per_split cuda.dsa_prefill_int8_tc cuda.dsa_prefill_kernel
        cuda.fpa_intb_dequant_gemm_min_m cuda.fpa_intb_gemm cuda.fpa_intb_gemv_paired_k cuda.fpa_intb_gemv_wave_aware
        cuda.fpa_intb_profile_m cuda.gated_delta_net_bf16_precision cuda.gated_delta_net_fp16_state_guard
        cuda.gqa_workspace_max_total_sequence_length cuda.matmul_nbits_m_chunk_size
        cuda.matmul_packed_allow_unrounded_gemv cuda.moe_gemv_tc_min_rows cuda.qmoe_disable_int3_tensorcore_prefill
        cuda.qmoe_int3_tc_min_routes cuda.qmoe_int_dequant_max_scratch_bytes cuda.qmoe_row_tile_size""",
)
# ORT reads no config entry that has an attribute's own name.
_INERT = frozenset([*ATTRIBUTES, *(f"session.{name}" for name in ATTRIBUTES), "graph_optimization_level"])
_CONFIG = SWITCHES | INTEGERS | _OTHERS | _INERT
# Each release, and each branch with an optimizer of its own, adds switches that are named in these ways.
_SWITCH = re.compile(r"(session|optimization|mlas|ep\.\w+)\.((enable|disable)_|runtime_fusion\.)\w+")
_KERNEL_CHOICE = re.compile(r"(mlas|ep\.(cpu|cuda))\.[\w.]+")
_VARIABLE = re.compile(r"ORT_(ENABLE|DISABLE)_\w+")
_ABOUT_FILES = re.compile("cache|context|debug|dir|dump|file|lib|log|path|profil|save|stat(s|istics)|telemetry|trace")
_VARIABLES = frozenset(["ORT_ENABLE_ATTENTION_KERNEL_DEBUG_INFO", "NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING"])
_PROVIDER_OPTIONS = re.compile(
    r"""arena_extend_strategy | cudnn_conv1d_pad_to_nc1d | cudnn_conv_algo_search | cudnn_conv_use_max_workspace
    | device_id | do_copy_in_default_stream | enable_cuda_graph | enable_cudnn | enable_skip_layer_norm_strict_mode
    | fuse_conv_bias | gpu_mem_limit | prefer_nhwc | sdpa_kernel | use_ep_level_unified_stream | use_tf32
    | tunable_op_(enable | tuning_enable | max_tuning_duration_ms)
    | (default | queryResolve | storage | uniform)BufferCacheMode | dawnBackendType | enableGraphCapture | enableInt64
    | forceCpuNodeNames | powerPreference | preferredLayout | preserveDevice | validationMode
    | device_type | precision | num_of_threads | num_streams | disable_dynamic_shapes | intra_op_num_threads | use_arena
    | trt_(fp16_enable | bf16_enable | max_workspace_size | min_subgraph_size | max_partition_iterations
        | builder_optimization_level | layer_norm_fp32_fallback)
    | ModelFormat | MLComputeUnits | RequireStaticInputShapes""",
    re.VERBOSE,
)


def is_switch(key: str) -> bool:
    return key in SWITCHES or (key not in _CONFIG and _named_as_switch(_SWITCH, key))


def _named_as_switch(form: re.Pattern[str], name: str) -> bool:
    return bool(form.fullmatch(name)) and not _ABOUT_FILES.search(name.lower())


def _harmless_config(key: str, value: str) -> bool:
    if key == workspace_keys.BUDGET:
        # A file's name may follow the comma.
        return bool(re.fullmatch(r"[\w +-]*,?", value))
    # A provider may read its options from the config too.
    if (own := re.fullmatch(r"ep\.\w+\.(\w+)", key)) and _harmless_provider_option(own[1], value):
        return True
    if _named_as_switch(_KERNEL_CHOICE, key) and re.fullmatch("[0-9]{1,9}", value):
        return True
    return key in _CONFIG or (is_switch(key) and value in ("0", "1"))


def _harmless_attribute(name: str, value: str) -> bool:
    try:
        attribute_value(name, value)
    except (KeyError, ValueError):
        return False
    return True


def _harmless_provider_option(name: str, value: str) -> bool:
    return bool(_PROVIDER_OPTIONS.fullmatch(name) and re.fullmatch(r"[\w,+-]*", value))


def _harmless_variable(name: str, value: str) -> bool:
    return (name in _VARIABLES or _named_as_switch(_VARIABLE, name)) and value in ("0", "1")


class Table(NamedTuple):
    """One of those in a case's settings. `entry` is what it holds, in words."""

    entry: str
    is_harmless: Callable[[str, str], bool]


TABLES = {
    "config": Table("session option", _harmless_config),
    "attributes": Table("session option", _harmless_attribute),
    "cuda_options": Table("provider option", _harmless_provider_option),
    "environment": Table("environment variable", _harmless_variable),
    "free_dimensions": Table("free dimension", lambda _, size: bool(re.fullmatch("[0-9]{1,18}", size))),
    "stretched": Table("stretched dimension", lambda _, size: bool(re.fullmatch("[1-9][0-9]{0,9}", size))),
}
