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

TITLE = 'The session on CUDA gives a wrong result when its state is bound in place and it is captured as a CUDA graph'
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
            node('LSTM', ['a', 'b', 'c', '', '', '', 'd'], ['e', 'f'], hidden_size=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 1, 1]),
            value('b', T.FLOAT, [1, 4, 1]),
            value('c', T.FLOAT, [1, 4, 1]),
            value('d', T.FLOAT, [1, 1, 1]),
        ],
        outputs=[
            value('e', T.FLOAT, [None, None, None, None]),
            value('f', T.FLOAT, [None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 22)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 1, 1], [-0.456]),
        'b': array(T.FLOAT, [1, 4, 1], [-0.522924, -0.21498042, 0.7778301, 0.34509826]),
        'c': array(T.FLOAT, [1, 4, 1], [-0.9269236, 0.13340291, -0.11937111, 0.0753463]),
        'd': array(T.FLOAT, [1, 1, 1], [-0.7713621]),
    },
]


def open_session(source, options, provider_options):
    providers = [(PROVIDER, provider_options)]
    session = ort.InferenceSession(source, options, providers, disabled_optimizers=DISABLED, enable_fallback=0)
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER:
        untested(f"ONNX Runtime fell back from {PROVIDER} to the CPU")
    return session


def load(level, provider_options={}, **attributes):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    for key, setting in {"intra_op_num_threads": 1, **attributes}.items():
        setattr(options, key, setting)
    return open_session(model.SerializeToString(), options, {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'} | provider_options)


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


def load_with_steps(level, **attributes):
    return load(level, **attributes)


def run_in_place(session, plain):
    """Each output but the first takes the buffer of the last input that is like it."""
    binding, buffers, feeds = session.io_binding(), {}, steps[0]
    free = list(feeds)[:0:-1]
    for name, data in [*feeds.items(), *reversed(plain.items())]:
        alike = (each for each in free if (feeds[each].dtype, feeds[each].shape) == (data.dtype, data.shape))
        state = next(alike, None) if name in list(plain)[1:] else None
        raw = np.frombuffer(data.tobytes(), np.uint8).copy()
        buffers[name] = buffers[state] if state else ort.OrtValue.ortvalue_from_numpy(raw, 'cuda', 0)
        free = [each for each in free if each != state]
        bind = binding.bind_input if name in feeds else binding.bind_output
        bind(name, 'cuda', 0, helper.np_dtype_to_tensor_dtype(data.dtype), data.shape, buffers[name].data_ptr())
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    return {name: buffers[name].numpy().view(data.dtype).reshape(data.shape) for name, data in plain.items()}


def runs_with_steps(level):
    """Yields the results of each run. They must all be those of a plain one."""
    session = load_with_steps(level)
    yield run(session)
    yield run_in_place(load_with_steps(level, provider_options={"enable_cuda_graph": "1"}), run(session))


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
    # By the float64 reference and the same case without its steps.
    reference = array(T.DOUBLE, [1, 1, 1, 1], [-0.20164810195696387])
    for results in runs_with_steps(LEVEL):
        actual, expected = results['e'], reference
        assert actual is not None, "the output was never made"
        assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
        if actual.dtype == object:
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=1.27e-05)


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
