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

TITLE = "LSTM on CUDA fails to run when X's axis 0 has a size of 65,536 or more"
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
            node('LSTM', ['a', 'b', 'c', '', 'd'], ['e'], hidden_size=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, ['n', 1, 1]),
            value('b', T.FLOAT, [1, 4, 1]),
            value('c', T.FLOAT, [1, 4, 1]),
            value('d', T.INT32, [1]),
        ],
        outputs=[
            value('e', T.FLOAT, [None, None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 22)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 1, 1], [-0.591]),
        'b': array(T.FLOAT, [1, 4, 1], [-0.2320497, -0.062143713, 0.38451958, 0.20227963]),
        'c': array(T.FLOAT, [1, 4, 1], [-0.39636576, -0.41500637, 0.4098643, 0.92796856]),
        'd': array(T.INT32, [1], [1]),
    },
]


def open_session(source, options, provider_options):
    providers = [(PROVIDER, provider_options)]
    session = ort.InferenceSession(source, options, providers, disabled_optimizers=DISABLED, enable_fallback=0)
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER:
        untested(f"ONNX Runtime fell back from {PROVIDER} to the CPU")
    return session


def load(level, **attributes):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    for key, setting in {"intra_op_num_threads": 1, **attributes}.items():
        setattr(options, key, setting)
    return open_session(model.SerializeToString(), options, {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'})


def run(session, steps=steps):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


def stretched(feeds, share=1):
    """Repeats inputs along an axis, up to a size. A sequence has the axis -1."""
    feeds = dict(feeds)
    for name, axis, size in [('a', 0, 65536)]:
        data = feeds[name]
        if isinstance(data, list):
            feeds[name] = [data[at % len(data)] for at in range(size // share)]
        else:
            feeds[name] = np.take(data, np.arange(size // share) % data.shape[axis], axis)
    return feeds


def load_with_steps(level, **attributes):
    return load(level, **attributes)


def runs_with_steps(level):
    """Yields the results of each run. They must all be those of a plain one."""
    session = load_with_steps(level)
    yield run(session)
    run(session, [stretched(steps[0])])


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
    for _ in runs_with_steps(LEVEL):
        pass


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
