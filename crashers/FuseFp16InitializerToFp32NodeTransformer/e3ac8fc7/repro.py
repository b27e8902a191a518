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

TITLE = 'FuseFp16InitializerToFp32NodeTransformer gives a wrong result when the outputs are bound to preallocated buffers'
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['FuseFp16InitializerToFp32NodeTransformer'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('BatchNormalization', ['a', 'b', 'c', 'e', 'd'], ['f', 'g', 'h'], training_mode=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 1]),
            value('b', T.FLOAT, [1]),
            value('c', T.FLOAT, [1]),
            value('d', T.FLOAT16, [1]),
        ],
        outputs=[
            value('g', T.FLOAT16, [None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [1], [0.935]), 'e'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 15)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 1], [-1.154]),
        'b': array(T.FLOAT, [1], [0.838]),
        'c': array(T.FLOAT, [1], [1.502]),
        'd': array(T.FLOAT16, [1], [0.543]),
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
    return open_session(model.SerializeToString(), options, {})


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
        buffer = ort.OrtValue.ortvalue_from_numpy(np.frombuffer(before, np.uint8).copy(), 'cpu', 0)
        dtype = helper.np_dtype_to_tensor_dtype(data.dtype)
        bind = binding.bind_input if name in feeds else binding.bind_output
        bind(name, 'cpu', 0, dtype, data.shape, buffer.data_ptr() + 256)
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


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # The bug lies beyond this, which has to work.
    try:
        run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))
    except Exception as earlier:
        untested(earlier)


def show_bug():
    plain = run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))['g']
    for results in runs_with_steps(LEVEL):
        actual, expected = results['g'], plain
        assert actual is not None, "the output was never made"
        assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
        if actual.dtype == object:
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.00142)


if __name__ == "__main__":
    print(TITLE, f"(onnxruntime {ort.__version__})", flush=True)
    sys.excepthook = sys.__excepthook__
    try:
        show_bug()
    except Exception as error:
        if not isinstance(error, AssertionError):
            stop_if_untested(error)
        raise
    print("The bug did not show.")
