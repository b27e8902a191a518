"""The session config keys of the CUDA workspace contract."""

BOUND = "ep.cuda.gqa_workspace_max_total_sequence_length"
STRICT = "session.strict_workspace_verification"
BUDGET = "session.resource_cuda_partitioning_settings"
SHAPE_OVERRIDE = "session.max_shape_override"
