"""Fourier transforms, their windows, and the mel scale."""

import numpy as np

from ortfuzz.generators.dtypes import FLOAT, is_float, numpy_dtype
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, drift, kernel

_ANGLE_ERROR = np.pi * 2.0**-22
_HUGE = 1e30


def _complex(x: Array) -> Array:
    return np.asarray(x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0])


def _parts(z: Array) -> Array:
    return np.stack([z.real, z.imag], -1)


def _transformed(call: Invocation, signal: Array, length: int, axis: int, *, onesided: bool) -> Array:
    inverse, used = call.get("inverse"), np.abs(signal.take(range(min(length, signal.shape[axis])), axis))
    if onesided and np.iscomplexobj(signal) != bool(inverse):
        raise Undefined("a one-sided transform is from real to complex, or back")
    if inverse and onesided:
        y = np.fft.irfft(signal, length, axis)[..., None]
    else:
        y = _parts((np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft)(signal, length, axis))
    size = np.linalg.norm(used, axis=axis, keepdims=True)[..., None]
    # Bluestein's method, for a length that is no power of two, rounds angles as large as pi times the length.
    is_chirped = length & (length - 1) and call.dtypes[0] != np.float64
    error = size * drift(_ANGLE_ERROR * (length if is_chirped else 1)) / (length if inverse else 1)
    # A complex product mixes the parts, so that a special value reaches even those that do not depend on it.
    return np.ma.array(call.near(y, error), mask=np.broadcast_to(~(size < _HUGE), y.shape))


@kernel("DFT")
def _fourier_transform(call: Invocation, x: Array, length: Array | None = None, axis: Array | None = None) -> Array:
    along = int(call.get("axis", 1) if call.opset < 20 else -2 if axis is None else axis.item()) % x.ndim
    signal, inverse, onesided = _complex(x), call.get("inverse"), bool(call.get("onesided"))
    natural = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    size = natural if length is None else int(length.item())
    if size < 1:
        raise Undefined("a transform has no points")
    if not x.shape[along]:
        signal = np.zeros([each if at != along else 1 for at, each in enumerate(signal.shape)], signal.dtype)
    return _transformed(call, signal, size, along, onesided=onesided)


@kernel("STFT")
def _short_time_transform(
    call: Invocation, x: Array, step: Array, window: Array | None = None, length: Array | None = None
) -> Array:
    if window is None:
        window = np.ones(x.shape[1] if length is None else int(length.item()))
    if not 0 < len(window) <= x.shape[1]:
        raise Undefined("no frame fits the signal")
    frames = np.lib.stride_tricks.sliding_window_view(_complex(x), len(window), 1)[:, :: int(step.item())]
    return _transformed(call, frames * window, len(window), -1, onesided=bool(call.get("onesided", 1)))


def _typed(call: Invocation, values: Array) -> Array:
    dtype = numpy_dtype(call.get("output_datatype", FLOAT))
    # Windows are sums of cosines in single precision, so they are good to the last bits of 1.
    known, error = np.nan_to_num(values), 5e-7
    if is_float(dtype):
        return np.ma.array(call.near(known, error).astype(dtype), mask=np.isnan(values))
    return np.ma.array(known.astype(dtype), mask=np.trunc(values - error) != np.trunc(values + error))


@kernel("HannWindow", "HammingWindow", "BlackmanWindow")
def _window(call: Invocation, size: Array) -> Array:
    hamming = (25 / 46, 21 / 46) if call.opset < 29 else (call.get("alpha", 0.54), call.get("beta", 0.46))
    terms = {"HannWindow": (0.5, 0.5), "HammingWindow": hamming, "BlackmanWindow": (0.42, 0.5, 0.08)}[call.op]
    count = int(size.item())
    angles = 2 * np.pi * np.arange(count) / np.float64(count if call.get("periodic", 1) else count - 1)
    return _typed(call, np.sum([(-1) ** k * term * np.cos(k * angles) for k, term in enumerate(terms)], 0))


@kernel("MelWeightMatrix")
def _mel_weights(call: Invocation, *inputs: Array) -> Array:
    """The text leaves out where the triangles' corners lie. They are placed as the operator's node test has them."""
    bands, length, rate, low, high = (each.item() for each in inputs)
    if not (0 <= low < high <= rate / 2 and length > 0):
        raise Undefined("the edges are not within the spectrum")
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, endpoint=False)
    positions = (length + 1) * 700 * np.expm1(mels) / rate
    corners = np.floor(call.near(positions, positions * 1e-5))
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    rising, falling = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    weights = np.where(bins == peak, 1.0, np.maximum(np.where(bins < peak, rising, falling), 0))
    return np.asarray(weights.astype(numpy_dtype(call.get("output_datatype", FLOAT))))


@kernel("com.microsoft:Rfft")
def _real_transform(call: Invocation, x: Array) -> Array:
    return _parts(np.fft.rfftn(x, axes=range(-call.get("signal_ndim", 1), 0)))


@kernel("com.microsoft:Irfft")
def _inverse_real_transform(call: Invocation, x: Array) -> Array:
    return np.fft.irfftn(_complex(x), axes=range(-call.get("signal_ndim"), 0))


@kernel("com.microsoft:ComplexMul", "com.microsoft:ComplexMulConj")
def _complex_product(call: Invocation, a: Array, b: Array) -> Array:
    return _parts(_complex(a) * (_complex(b) if call.op == "ComplexMul" else _complex(b).conj()))
