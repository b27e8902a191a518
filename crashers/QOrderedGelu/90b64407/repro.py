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

TITLE = 'QOrderedGelu on CUDA fails to run when the outputs are bound to preallocated buffers'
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
            node('QOrderedGelu', ['a', 'b', 'c'], ['d'], domain='com.microsoft'),
        ],
        'g',
        inputs=[
            value('a', T.INT8, [1, 1]),
            value('b', T.FLOAT, []),
            value('c', T.FLOAT, []),
        ],
        outputs=[
            value('d', T.INT8, [None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.INT8, [1, 1], [8]),
        'b': array(T.FLOAT, [], [0.011]),
        'c': array(T.FLOAT, [], [0.059]),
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


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


def load_with_steps(level, **attributes):
    return load(level, **attributes)


def run_guarded(session, plain):
    """Binds each tensor to a buffer with 256 guard bytes on both sides. Outputs start out as huge numbers."""
    binding, buffers, feeds = session.io_binding(), {}, steps[0]
    for name, data in {**plain, **feeds}.items():
        content = numpy_helper.from_array(data).raw_data
        guard = (b"\x7a" if name in feeds else b"\x7b") * 256
        before = guard + (content if name in feeds else b"\x7b" * len(content)) + guard
        buffer = ort.OrtValue.ortvalue_from_numpy(np.frombuffer(before, np.uint8).copy(), 'cuda', 0)
        dtype = helper.np_dtype_to_tensor_dtype(data.dtype)
        bind = binding.bind_input if name in feeds else binding.bind_output
        bind(name, 'cuda', 0, dtype, data.shape, buffer.data_ptr() + 256)
        buffers[name] = buffer, before, dtype, data.shape
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    results = {}
    for name, (buffer, before, dtype, shape) in buffers.items():
        after = buffer.numpy().tobytes()
        assert after[:256] == before[:256], f"the run wrote before the start of {name!r}"
        assert after[-256:] == before[-256:], f"the run wrote past the end of {name!r}"
        assert name not in feeds or after == before, f"the run changed input {name!r}"
        results[name] = numpy_helper.to_array(T(data_type=dtype, dims=shape, raw_data=after[256:-256]))
    return results


def runs_with_steps(level):
    """Yields the results of each run. They must all be those of a plain one."""
    session = load_with_steps(level)
    yield run(session)
    yield run_guarded(session, run(session))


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
