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

TITLE = 'MatMulNBits on CUDA fails to run when g_idx is constant'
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
            node('MatMulNBits', ['a', 'b', 'c', '', 'd'], ['e'], domain='com.microsoft', K=113, N=1, block_size=16),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 113]),
            value('b', T.UINT8, [1, 8, 8]),
        ],
        outputs=[
            value('e', T.FLOAT, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT, [1, 8], [0.09298957, -0.048157558, 0.091219105, 0.017950445, 0.065542445, 0.029138908, -0.050062962, 0.09361554]), 'c'),
            numpy_helper.from_array(array(T.INT32, [113], [
                0, 3, 6, 0, 2, 4, 2, 5, 5, 2, 1, 5,
                7, 0, 3, 7, 0, 1, 4, 6, 7, 0, 7, 7,
                4, 1, 6, 2, 2, 4, 7, 5, 0, 2, 6, 6,
                7, 1, 4, 4, 3, 7, 3, 0, 6, 1, 0, 1,
                0, 5, 2, 7, 4, 6, 1, 2, 3, 6, 6, 2,
                2, 7, 6, 2, 2, 4, 7, 0, 2, 4, 2, 5,
                1, 0, 3, 7, 5, 4, 1, 5, 5, 2, 2, 3,
                2, 4, 4, 5, 4, 6, 1, 4, 2, 2, 6, 7,
                6, 2, 1, 3, 1, 7, 4, 0, 2, 4, 2, 0,
                4, 1, 5, 7, 1,
            ]), 'd'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 113], [
            0.7520366, 0.5455881, 1.4466997, -1.4658241, 1.0384233, 1.153347, 1.09422, -1.5257388, -0.8657562, -0.91390115, -1.3344344, 0.46491158,
            -0.20549808, -0.73504955, -0.23976205, 1.1105825, 0.9367663, 0.20625739, -0.83119434, 1.3883023, 1.5800185, 0.6585934, -0.6709896, 1.7159668,
            -0.44291684, -1.8155504, 0.9745535, 1.3804635, 0.3378402, 1.60535, 0.71351314, -1.0217676, -1.5308968, -1.6271591, -0.8957156, -1.5045974,
            1.707904, 0.16477618, 1.2038542, 1.2009513, 0.36374214, -0.5238422, -1.3164847, 0.60078096, 0.1693766, 1.60849, -0.30794376, 0.20797427,
            1.8412617, -1.4085059, -1.5837004, 0.28277993, 0.98828596, 0.484735, 0.6405445, -1.9130269, 0.56638247, -0.1675772, 1.3324667, 0.6794973,
            0.21542853, 0.738512, -0.012623793, -0.85835886, -1.4971851, 1.115802, 1.0778991, -0.308751, 1.7460196, -1.0126175, 1.3747315, -0.5226462,
            0.8974581, -0.9479779, 0.8467007, -1.1388901, -0.85907125, -0.15679233, 1.6388817, -1.7001319, -0.22122516, -0.15309447, -0.63447344, -1.433649,
            0.9800885, -1.0560081, -1.6861248, -1.2135544, -1.9340485, 0.45779935, 0.13208884, 1.377344, -0.847321, -0.39365008, -0.82137585, -1.2525343,
            -1.398237, -0.6860204, 0.106442004, -0.10152692, -1.877051, -1.864532, -1.7466038, 1.6987574, 1.3532984, 0.13120611, -1.381372, 0.4444912,
            -0.39485714, -1.2068275, -1.6213573, 1.1955191, -0.102556735,
        ]),
        'b': array(T.UINT8, [1, 8, 8], [
            36, 105, 23, 53, 61, 226, 224, 152, 150, 36, 55, 66,
            71, 36, 216, 153, 99, 108, 178, 202, 26, 39, 38, 79,
            197, 187, 93, 58, 173, 174, 58, 0, 29, 225, 64, 247,
            231, 118, 50, 81, 191, 241, 224, 197, 182, 145, 242, 190,
            218, 119, 93, 4, 129, 2, 225, 255, 163, 106, 165, 100,
            175, 27, 17, 74,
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
