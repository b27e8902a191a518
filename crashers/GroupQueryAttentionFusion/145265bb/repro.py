"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone.

It exits with 0 if the bug does not show, with 125 if it cannot test, and otherwise fails or dies.

With --disable, the blamed optimizer is switched off.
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

TITLE = 'GroupQueryAttentionFusion makes the model fail to run when rotary_embedding_dim is 8'
PROVIDER = 'CUDAExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['GroupQueryAttentionFusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('MatMul', ['a', 'g'], ['l']),
            node('MatMul', ['a', 'h'], ['m']),
            node('MatMul', ['a', 'i'], ['n']),
            node('RotaryEmbedding', ['l', 'b', 'j', 'k'], ['o'], domain='com.microsoft', num_heads=1, rotary_embedding_dim=8),
            node('RotaryEmbedding', ['m', 'b', 'j', 'k'], ['p'], domain='com.microsoft', num_heads=1, rotary_embedding_dim=8),
            node('GroupQueryAttention', ['o', 'p', 'n', 'c', 'd', 'e', 'f'], ['q', 'r', 's'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 1]),
            value('b', T.INT64, [1, 1]),
            value('c', T.FLOAT16, [1, 1, 2, 16]),
            value('d', T.FLOAT16, [1, 1, 2, 16]),
            value('e', T.INT32, [1]),
            value('f', T.INT32, []),
        ],
        outputs=[
            value('s', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                -0.476, 0.622, -0.071, -0.974, -0.827, 0.713, 0.443, -0.063, 0.499, -0.841, 0.762, -0.29,
                -0.326, 0.75, -0.153, -0.274,
            ]), 'g'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                -0.216, -0.204, 0.604, -0.82, 0.366, -0.587, -0.825, -0.751, 0.422, 0.703, 0.359, 0.541,
                -0.684, -0.174, -0.32, -0.532,
            ]), 'h'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                -0.844, 0.303, -0.161, -0.449, -0.759, 0.892, 0.389, 0.868, 0.871, -0.478, -0.84, 0.82,
                0.264, -0.422, -0.256, -0.022,
            ]), 'i'),
            numpy_helper.from_array(array(T.FLOAT16, [3, 4], [0.925, 0.395, 0.132, -0.455, -0.883, 0.802, 0.866, 0.853, 0.962, 0.762, -0.011, 0.752]), 'j'),
            numpy_helper.from_array(array(T.FLOAT16, [3, 4], [-0.183, 0.104, 0.109, 0.679, -0.862, -0.787, 0.126, 0.713, -0.284, -0.129, 0.887, 0.786]), 'k'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 1, 1], [0.704]),
        'b': array(T.INT64, [1, 1], [2]),
        'c': array(T.FLOAT16, [1, 1, 2, 16], [
            -1.408, -1.505, -0.608, -1.55, -1.873, -1.588, -1.665, 1.719, 1.781, -1.076, 0.614, -1.694,
            -0.187, 0.446, 1.2, 1.558, -1.662, 0.143, 1.236, -0.969, -1.121, 1.897, 0.788, -1.355,
            -1.187, 0.386, 1.132, 1.813, 0.232, -1.017, -0.993, 1.957,
        ]),
        'd': array(T.FLOAT16, [1, 1, 2, 16], [
            1.736, 0.589, 1.131, -0.48, 0.943, -0.241, -1.746, 0.771, 0.765, -0.519, -0.723, -0.216,
            -0.61, 1.041, -1.939, -1.295, -1.454, 0.573, -0.514, -1.271, 1.693, -0.603, 0.382, 0.447,
            1.696, -1.197, -0.393, 0.259, 0.899, 1.677, -1.174, 1.893,
        ]),
        'e': array(T.INT32, [1], [2]),
        'f': array(T.INT32, [], [3]),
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
        run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))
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
