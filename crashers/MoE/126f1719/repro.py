"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone.

It exits with 0 if the bug does not show, with 125 if it cannot test, and otherwise fails or dies.
"""

import os
import sys


def untested(reason):
    print("Nothing was tested:", reason, file=sys.stderr)
    sys.exit(125)


# Until the test begins, an error means that a package, a file or a provider is absent or too old.
sys.excepthook = lambda kind, error, _: untested(f"{kind.__name__}: {error}")
os.environ.pop("ORT_LOAD_CONFIG_FROM_MODEL", None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper

TITLE = 'MoE on CUDA fails to run when input is empty'
PROVIDER = 'CUDAExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
    'Unsupported model IR version',
    'official released onnx opset',
    'not a registered function/op',
    'This is an invalid model',
    'Invalid tensor data type',
    'NOT_IMPLEMENTED',
    'Failed to find kernel',
    'Provider type for',
]
DISABLED = [] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('MoE', ['a', 'd', 'b', '', 'c'], ['e'], domain='com.microsoft'),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [None, None, None]),
            value('b', T.FLOAT16, [None, None, None]),
            value('c', T.FLOAT16, [None, None, None]),
        ],
        outputs=[
            value('e', T.FLOAT16, [None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [0, 1], []), 'd'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [0, 1, 16], []),
        'b': array(T.FLOAT16, [1, 16, 16], [
            0.3691, 0.3616, 0.3125, 0.07794, -0.421, -0.4143, 0.195, 0.2354, 0.322, 0.2603, -0.2764, 0.2974,
            -0.197, 0.2092, 0.3223, -0.302, -0.3013, -0.03458, 0.4507, 0.4424, 0.1311, 0.1584, 0.4111, -0.4443,
            0.325, 0.182, 0.2961, -0.2651, -0.252, 0.154, -0.4133, 0.4204, 0.1135, -0.3706, -0.1693, -0.2087,
            -0.0639, -0.401, -0.1718, 0.001719, -0.1299, 0.4116, -0.2786, -0.2883, 0.2107, -0.327, 0.254, 0.2489,
            -0.2112, 0.0487, 0.433, 0.1642, -0.08356, 0.104, 0.4128, 0.03976, -0.2305, 0.1826, 0.455, -0.0905,
            -0.462, 0.157, 0.3367, 0.2866, -0.1172, 0.1172, -0.04538, 0.4434, 0.4404, 0.4783, -0.3147, 0.412,
            0.07306, 0.3872, 0.3208, 0.2417, -0.1691, 0.117, 0.1301, -0.3843, 0.4983, -0.02817, -0.0798, -0.03455,
            0.2145, 0.04758, -0.2273, 0.1967, 0.1848, -0.3506, 0.2365, 0.427, -0.03824, 0.4546, -0.3752, -0.2825,
            0.1646, 0.3254, -0.02666, -0.3738, 0.1473, 0.271, -0.0908, 0.2252, 0.2683, -0.01938, 0.39, 0.375,
            -0.4907, -0.1528, -0.04785, -0.2346, 0.0634, 0.3638, 0.4536, 0.45, -0.1897, -0.3245, 0.428, 0.4822,
            -0.162, 0.253, -0.3506, -0.4365, 0.3242, -0.407, -0.0821, 0.3516, -0.2474, -0.2905, -0.3096, 0.3496,
            -0.00747, -0.314, -0.4377, 0.1572, -0.2467, 0.3445, -0.01605, -0.0891, 0.2493, 0.07904, -0.2654, 0.4717,
            0.2986, 0.4492, -0.2864, -0.3633, -0.2336, -0.0871, -0.005363, -0.01738, -0.493, -0.05142, 0.02983, -0.3408,
            -0.4915, 9.07e-05, 0.3171, 0.4902, -0.3699, 0.1361, 0.328, 0.05078, 0.2382, -0.01007, -0.1923, -0.4468,
            0.1365, -0.4365, -0.4148, 0.3538, 0.0169, 0.376, -0.3225, -0.4668, 0.347, -0.03754, -0.327, 0.11566,
            -0.4011, 0.2439, -0.0326, -0.3928, -0.1788, -0.297, 0.4346, 0.2106, -0.4766, -0.4111, 0.489, -0.000648,
            -0.06088, -0.1818, -0.1917, 0.4348, 0.1008, 0.3813, 0.3647, -0.2054, 0.2217, -0.0692, 0.003065, -0.166,
            -0.06506, -0.00228, 0.2008, -0.05182, 0.3542, 0.2844, 0.07947, -0.361, 0.2727, -0.09186, 0.0505, -0.4792,
            -0.2439, -0.3113, -0.047, -0.4294, 0.3516, 0.344, 0.339, -0.229, -0.1865, -0.2346, 0.3945, -0.2389,
            0.04114, -0.1037, -0.10767, -0.4197, 0.445, -0.1393, -0.1968, 0.2705, -0.4902, -0.3057, 0.0824, 0.251,
            0.2422, -0.4053, 0.3628, -0.1904, 0.0532, 0.47, -0.329, 0.196, 0.3508, -0.4824, -0.2239, 0.4946,
            -0.3972, -0.2206, 0.09296, 0.0205,
        ]),
        'c': array(T.FLOAT16, [1, 16, 16], [
            0.1803, -0.3718, -0.1487, 0.1948, -0.4573, 0.304, -0.3567, -0.4287, 0.3018, -0.4548, -0.3496, 0.3057,
            0.2408, -0.3372, -0.1361, 0.2233, 0.3677, -0.4795, -0.0514, 0.05896, 0.4302, 0.2969, 0.1736, -0.2207,
            0.11224, -0.4333, 0.2551, 0.1088, 0.4243, 0.04977, -0.2384, 0.04245, 0.448, -0.3196, 0.1677, -0.3171,
            0.2788, -0.2598, -0.07654, -0.04303, -0.2644, -0.328, 0.2698, 0.11115, 0.086, 0.3823, 0.2118, -0.1995,
            0.2944, -0.3142, -0.3242, 0.001172, -0.02792, 0.03656, 0.4377, 0.298, 0.4216, -0.348, -0.4336, -0.4314,
            -0.4724, -0.269, -0.10315, 0.1957, -0.272, -0.05124, 0.002102, 0.2678, 0.304, 0.2383, 0.498, -0.2812,
            0.3206, -0.3174, -0.09564, -0.1776, 0.1846, -0.4043, 0.4575, 0.1178, -0.04504, 0.4944, -0.1697, 0.05945,
            0.4226, 0.06287, 0.398, 0.24, 0.2008, -0.1262, -0.1177, 0.3076, -0.3457, 0.1038, 0.02538, -0.1572,
            0.1632, -0.0967, 0.4634, -0.4211, 0.4563, -0.3647, -0.1924, -0.1456, -0.1354, 0.3074, 0.2181, -0.02812,
            0.3394, -0.2673, -0.4265, 0.3572, 0.467, 0.4297, -0.483, 0.2615, 0.2404, 0.0336, 0.05154, -0.2054,
            0.4282, -0.0327, -0.2076, 0.02432, -0.459, -0.3823, 0.01372, 0.01765, -0.2035, 0.377, -0.1519, 0.01031,
            0.2487, 0.1431, 0.2355, -0.2499, 0.4124, -0.4307, -0.3687, -0.116, 0.1548, 0.0961, 0.4297, -0.3853,
            -0.4265, 0.2025, -0.4426, -0.471, 0.37, 0.4604, 0.435, -0.3896, 0.3901, -0.1733, 0.3076, 0.2303,
            0.2323, 0.4114, -0.2622, 0.371, 0.4863, -0.358, -0.144, 0.1597, -0.3826, -0.291, 0.3833, -0.06445,
            -0.2123, 0.491, -0.2303, 0.4622, -0.2646, -0.425, -0.1625, 0.0765, -0.03162, 0.1993, -0.1636, -0.3162,
            -0.1637, 0.4414, 0.359, 0.12177, -0.02197, 0.1982, 0.4915, -0.442, -0.3645, 0.02768, 0.0714, -0.2129,
            0.4731, 0.1868, -0.3716, -0.4858, -0.4255, 0.06015, 0.07666, 0.4148, 0.2423, 0.001433, 0.3545, 0.2908,
            0.2673, 0.4072, -0.221, -0.441, 0.4756, -0.00826, -0.2925, 0.1763, -0.0009623, 0.169, 0.1414, 0.2301,
            -0.4053, 0.1226, 0.0591, 0.3271, -0.0733, 0.2225, 0.142, -0.02425, 0.1361, -0.1268, -0.2874, -0.4175,
            -0.04974, 0.001472, -0.12195, 0.109, -0.3386, 0.1846, -0.432, -0.2206, 0.1666, 0.2323, -0.2482, -0.1575,
            -0.2776, 0.1376, -0.2673, 0.02713, -0.196, 0.4824, -0.01701, -0.4902, 0.468, 0.3274, 0.3755, -0.081,
            -0.4792, 0.3015, 0.452, -0.03003,
        ]),
    },
]


def open_session(source, options, provider_options):
    providers = [(PROVIDER, provider_options)]
    session = ort.InferenceSession(source, options, providers, disabled_optimizers=DISABLED, enable_fallback=0)
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER:
        untested(f"ONNX Runtime fell back from {PROVIDER} to the CPU")
    return session


def load(level):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    return open_session(model.SerializeToString(), options, {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'})


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


def start_provider():
    """Loads a harmless model, which takes a device, a driver and libraries."""
    x, y = (value(name, T.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([node("Mul", ["x", "x"], ["y"])], "harmless", [x], [y])
    harmless = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    open_session(harmless.SerializeToString(), ort.SessionOptions(), {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'})


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # The bug lies beyond this, which has to work.
    try:
        load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    except Exception as earlier:
        untested(earlier)


def show_bug():
    run(load(LEVEL))


if __name__ == "__main__":
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    start_provider()
    print(TITLE, f"(onnxruntime {ort.__version__})", flush=True)
    sys.excepthook = sys.__excepthook__
    try:
        show_bug()
    except Exception as error:
        if not isinstance(error, AssertionError):
            stop_if_untested(error)
        raise
    print("The bug did not show.")
