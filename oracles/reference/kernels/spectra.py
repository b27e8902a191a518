"""Fourier transforms, their windows, and the mel scale."""

import numpy as np

from ortfuzz.generators.dtypes import FLOAT, is_float, numpy_dtype
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, kernel


def _complex(x: Array) -> Array:
    return np.asarray(x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0])


def _parts(z: Array) -> Array:
    return np.stack([z.real, z.imag], -1)


def _forward(signal: Array, length: int, axis: int, *, onesided: bool) -> Array:
    if onesided and np.iscomplexobj(signal):
        raise Undefined("a complex signal has no one-sided spectrum")
    return _parts((np.fft.rfft if onesided else np.fft.fft)(signal, length, axis))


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
    if not inverse:
        return _forward(signal, size, along, onesided=onesided)
    if not onesided:
        return _parts(np.fft.ifft(signal, size, along))
    if x.shape[-1] == 1:
        raise Undefined("a one-sided spectrum has to be complex")
    return np.asarray(np.fft.irfft(signal, size, along)[..., None])


@kernel("STFT")
def _short_time_transform(
    call: Invocation, x: Array, step: Array, window: Array | None = None, length: Array | None = None
) -> Array:
    if window is None:
        window = np.ones(x.shape[1] if length is None else int(length.item()))
    if not 0 < len(window) <= x.shape[1]:
        raise Undefined("no frame fits the signal")
    frames = np.lib.stride_tricks.sliding_window_view(_complex(x), len(window), 1)[:, :: int(step.item())]
    return _forward(frames * window, len(window), -1, onesided=bool(call.get("onesided", 1)))


def _typed(call: Invocation, values: Array) -> Array:
    dtype = numpy_dtype(call.get("output_datatype", FLOAT))
    # Windows are sums of cosines in single precision, so they are good to the last bits of 1.
    near = call.near(np.nan_to_num(values), 5e-7)
    return np.ma.array((near if is_float(dtype) else np.trunc(near)).astype(dtype), mask=np.isnan(values))


@kernel("HannWindow", "HammingWindow", "BlackmanWindow")
def _window(call: Invocation, size: Array) -> Array:
    hamming = (25 / 46, 21 / 46) if call.opset < 29 else (call.get("alpha", 0.54), call.get("beta", 0.46))
    terms = {"HannWindow": (0.5, 0.5), "HammingWindow": hamming, "BlackmanWindow": (0.42, 0.5, 0.08)}[call.op]
    count = int(size.item())
    angles = 2 * np.pi * np.arange(count) / np.float64(count - (not call.get("periodic", 1)))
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
