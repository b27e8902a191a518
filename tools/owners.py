"""Writes the table of the file that holds each kernel and optimizer."""

import argparse
import json
import re
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.builds.strings import Strings
from ortfuzz.fuzz.campaign.placement import unlisted
from ortfuzz.fuzz.gate.names import words
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.generators.operators import name_of
from ortfuzz.oracles.optimizers import RULES

TABLE = Path(__file__).parents[1] / "fuzz" / "cause" / "owners.json"
LIKE_ENOUGH = 0.85
# An optimizer's file is named after it, but for these.
OPTIMIZERS = {
    "CastFloat16Transformer RemoveDuplicateCastTransformer": "insert_cast_transformer",
    "ConvAddActivationFusion": "conv_add_act_fusion",
    "ConvBNFusion": "conv_bn_fusion",
    "FreeDimensionOverrideTransformer": "free_dim_override_transformer",
    "QDQS8ToU8Transformer": "qdq_transformer/qdq_s8_to_u8",
    "ClipQuantRewrite": "qdq_transformer/clip_quantizelinear",
    "ReluQuantRewrite": "qdq_transformer/relu_quantizelinear",
    "EliminateDropout": "dropout_elimination",
    "EliminateIdentity": "identity_elimination",
    "EliminateSlice": "slice_elimination",
    "FuseFp16InitializerToFp32NodeTransformer": "fuse_initializers_transformer",
    "FuseReluClip": "relu_clip_fusion",
    "GatherSliceToSplitFusion GatherToSliceFusion": "gather_fusion",
    "MatMul_BatchNormalization_Fusion": "matmul_bn_fusion",
    "MemcpyTransformer": "transformer_memcpy",
    "QDQSelectorActionTransformer": "qdq_transformer/selectors_actions/qdq_selectors",
    "SimplifiedLayerNormFusion": "layer_norm_fusion",
    "TransposeOptimizer TransposeOptimizer_CPUExecutionProvider": "transpose_optimization/onnx_transpose_optimization",
    "Avx2WeightS8ToU8Transformer": "qdq_transformer/avx2_weight_s8_to_u8",
}
# The kernels that share a file, or whose file the binary does not name: the CPU's file, and CUDA's if it differs.
# One that starts with + is under contrib_ops.
KERNELS = r"""
Add|Sub|Mul|Div|Pow|And|Or|Xor|Equal|PRelu|Mod math/element_wise_ops math/binary_elementwise_ops
(Less|Greater)(OrEqual)?|Bitwise(And|Or|Xor) math/element_wise_ops math/binary_elementwise_ops
Min|Max|Sum math/element_wise_ops math/variadic_elementwise_ops
Abs|Neg|Floor|Ceil|Reciprocal|Sqrt|Log|Exp|Erf|Not|Sin|Cos math/element_wise_ops math/unary_elementwise_ops
Mean|Tan|A(sin|cos|tan)h?|Sinh|Cosh|BitShift|BitwiseNot|Expand math/element_wise_ops -
Elu|HardSigmoid|LeakyRelu|Relu|Selu|Sigmoid|Softplus|Softsign|Tanh|ThresholdedRelu activation/activations
QuickGelu|ParametricSoftplus|ScaledTanh +activations +activation/activations
Reduce.*|ArgM(ax|in) reduction/reduction_ops
(Global)?(Average|Max|Lp)Pool nn/pool
nchwc\..* +nchwc_ops -
DepthToSpace|SpaceToDepth tensor/space_depth_ops
(Deq|Q)uantizeLinear quantization/quantize_linear tensor/quantize_linear
GRU rnn/deep_cpu_gru rnn/cudnn_rnn_base
LSTM rnn/deep_cpu_lstm rnn/cudnn_rnn_base
RNN rnn/rnn rnn/cudnn_rnn_base
Gemm math/gemm
(Fused|Transpose)MatMul math/matmul
(Log)?Softmax math/softmax
Resize|Upsample tensor/upsample
(Dynamic)?Slice tensor/slice
Scatter(Elements)? tensor/scatter tensor/scatter_elements
Random.*|Multinomial generator/random
Sequence(At|Construct|Empty|Insert|Erase|Length)|SplitToSequence sequence/sequence_ops tensor/sequence_op
Optional.* optional/optional_ops -
ConvTranspose.* nn/conv_transpose
BatchNormalization nn/batch_norm
(Simplified)?LayerNormalization nn/layer_norm_impl nn/layer_norm
RMSNormalization nn/layer_norm_impl nn/rms_norm
Skip(Simplified)?LayerNormalization +skip_layer_norm +bert/skip_layer_norm
LpNormalization nn/lp_norm
MaxRoiPool nn/roi_pool -
MaxUnpool nn/Unpool -
RoiAlign object_detection/roialign
STFT signal/dft -
.*Window|MelWeightMatrix signal/window_functions -
Identity tensor/identity_op
Shape tensor/shape_op
Size tensor/size
Squeeze tensor/squeeze
Unique tensor/unique -
Range generator/range
Gelu tensor/gelu
Flatten nn/flatten tensor/flatten
Dropout nn/dropout_op nn/dropout
Shrink nn/shrink
Sign math/sign math/unary_elementwise_ops
Round math/round math/unary_elementwise_ops
If controlflow/if
StringSplit text/string_split -
ai.onnx.ml.ArrayFeatureExtractor ml/array_feature_extractor -
ai.onnx.ml.LabelEncoder ml/label_encoder
ai.onnx.ml.Normalizer ml/normalizer -
ai.onnx.ml.TreeEnsembleRegressor ml/treeregressor -
Crop +crop +tensor/crop
ImageScaler +image_scaler +tensor/image_scaler
CDist +cdist -
FusedGemm +fused_gemm -
MaxpoolWithMask +maxpool_with_mask -
AttnLSTM +attnlstm/deep_cpu_attn_lstm -
FastGelu +bert/bias_gelu +bert/fast_gelu
BiasSoftmax - +math/bias_softmax
MatMulNBits +quantization/matmul_nbits
MatMulIntegerToFloat +quantization/dynamic_quantize_matmul -
QLinearMatMul quantization/quantize_linear_matmul -
QLinear(Add|Mul) +quantization/qlinear_binary_op -
QLinearAveragePool +quantization/qlinear_pool -
QLinear(LeakyRelu|Sigmoid) +quantization/qlinear_activations -
QLinearSoftmax +quantization/qlinear_softmax -
QAttention +quantization/attention_quant +quantization/attention_quantization
QGemm +quantization/quant_gemm -
QMoE +moe/moe_quantization_cpu +moe/moe_quantization
UnfoldTensor +tensor/unfold
(Deq|Q)uantizeWithOrder - +quantization/qordered_ops/qordered_qdq
ComplexMul(Conj)? - +math/complex_mul
Rfft|Irfft - +math/fft_ops
(Gated)?RelativePositionBias - +bert/relative_attn_bias
GemmaRotaryEmbedding - +bert/gemma_rotary_emb
SkipGroupNorm - +diffusion/group_norm
BitmaskBiasDropout - +math/bias_dropout
MatMulBlockQuantizedFp4Weight - +math/matmul_block_scaled_fp4
MatMulBlockQuantizedFp8Weight - +math/matmul_block_scaled_fp8
LinearAttentionGate|GatedRMSNorm +bert/linear_attention_gates
"""
# The same for WebGPU, whose files are laid out in another way.
WEBGPU_KERNELS = r"""
Add|Sub|Mul|Div|Pow|And|Equal|(Less|Greater)(OrEqual)? math/binary_elementwise_ops
Abs|Neg|Floor|Ceil|Reciprocal|Sqrt|Log|Exp|Erf|Not|A?(Sin|Cos|Tan|sin|cos|tan)h? math/unary_elementwise_ops
Clip|Elu|HardSigmoid|LeakyRelu|Relu|Sigmoid|Softplus|ThresholdedRelu math/unary_elementwise_ops
Reduce.* reduction/reduction_ops
(Global)?(Average|Max)Pool nn/pool
Resize tensor/upsample
DequantizeLinear quantization/quantize_linear
SimplifiedLayerNormalization nn/layer_norm
Skip(Simplified)?LayerNormalization +bert/skip_layer_norm
BiasSplitGelu +bert/bias_split_gelu
FusedConv nn/conv
If controlflow/if
"""


def likeness(name, file):
    ours, theirs = ("".join(words(each)).replace("alization", "") for each in (name, PurePosixPath(file).stem))
    return SequenceMatcher(None, ours, theirs).ratio()


def kernel_file(name, provider, files):
    """Its row's, or else one that is named after it."""
    short, is_contrib = name.removeprefix("com.microsoft."), name.startswith("com.microsoft")
    for pattern, *paths in map(str.split, (WEBGPU_KERNELS if provider == "webgpu" else KERNELS).strip().splitlines()):
        path = paths[-1 if provider == "cuda" else 0]
        if re.fullmatch(pattern, short) and path != "-":
            return f"contrib_ops/{provider}/{path[1:]}.cc" if path[0] == "+" else f"core/providers/{provider}/{path}.cc"
    own = (each for each in files if re.match(rf"(core/providers|contrib_ops)/{provider}/", each))
    named = [each for each in own if likeness(short.rpartition(".")[2], each) == 1]
    return max(named, key=lambda each: (each.startswith("contrib") == is_contrib, -len(each)), default=None)


def optimizer_file(name, files):
    known = {each: file for names, file in OPTIMIZERS.items() for each in names.split()}
    likest = max((each for each in files if "/optimizer/" in each), key=lambda each: likeness(name, each))
    if name not in known and likeness(name, likest) >= LIKE_ENOUGH:
        return likest
    return f"core/optimizer/{known.get(name) or re.sub('(?<=[a-z])(?=[A-Z])', '_', name).lower()}.cc"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="gpu@1.32.0")
    build = open_runtime(resolve_build(parser.parse_args().ort), "dry", named=[Named("cuda"), Named("webgpu")])
    paths = {file for file, _ in build.code_map().spans if file.endswith(".cc")}
    paths |= Strings([build.provider("webgpu").library]).names(r"onnxruntime/[\w/]+/webgpu/[\w/]+\.cc")
    files = sorted(each.removeprefix("onnxruntime/") for each in paths)
    optimizers = {*build.transformer_order, *(each for rules in RULES.values() for each in rules)} - RULES.keys()
    optimizers |= {each for names in OPTIMIZERS for each in names.split()}
    table = {name: optimizer_file(name, files) for name in sorted(optimizers)}
    for provider in build.providers:
        for name in sorted(name_of(key) for key in unlisted(build).candidates()):
            if file := kernel_file(name, provider, files):
                table[f"{provider} {name}"] = file
    TABLE.write_text(json.dumps(table, indent=0) + "\n")
    print(f"{len(table)} kernels and optimizers")


if __name__ == "__main__":
    main()
