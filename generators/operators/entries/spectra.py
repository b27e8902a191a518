"""Fourier transforms, their windows, and the mel scale."""

import numpy as np

from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import SOME, Axes, Broadcast, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_PARTS = Size(1, 2)
_LENGTHS = (4, 1, 2, 3, 5, 6, 7, 8, 12, 16, 17, 31, 32, 64, 100, 128, 400, 512)


@operator("DFT", weight=16)
def fourier_transform(n: Node) -> None:
    inverse = n.flag("inverse")
    onesided = bool(n.argument("onesided", *((0, 0, 1) if inverse else (1, 0))))
    # A one-sided transform is from real to complex, or back. Releases differ in what else they take.
    parts = drawn_as(2 if inverse else 1, 1, 2) if onesided else _PARTS
    signal = Axes(1, each=Size(most=1025), least=1 if n.rarely("no batch axis", 5) else 2, most=4)
    shape = n.tensor("input", (signal, parts))
    rank = len(shape)
    default = 1 if n.opset < 20 else -2
    given = True if n.opset < 20 and rank == 2 else None
    axis = n.argument("axis", *range(rank - 1), *range(-rank, -1), default=default, present=given)
    n.require(-rank <= axis < rank - 1 and axis != -1, "axis must be that of a signal")
    size = shape[axis]
    natural = 2 * (size - 1) if onesided and inverse else size
    lengths = [each for each in (natural, natural + 1, natural - 1, 2 * natural, *_LENGTHS) if each > 0]
    length = n.argument("dft_length", *lengths, default=natural, present=None if natural > 0 else True)
    n.require(length >= 0 or not size, "dft_length must not be negative")
    result = [*shape[:-1], 1 if onesided and inverse else 2]
    result[axis] = length // 2 + 1 if onesided and not inverse else length
    n.limit(not size and all(result), "makes no spectrum of an empty signal", "core/providers/cpu/signal/dft.cc")
    n.limit(onesided and inverse, "has no inverse of a one-sided transform", "onnx/defs/math/defs.cc", until="1.25")
    n.output(0, tuple(result))


@operator("STFT", weight=14)
def short_time_transform(n: Node) -> None:
    onesided = n.flag("onesided")
    parts = Size(1, 2, most=1) if onesided else Size(1, 2, least=n.choose("parts", 1, 2))
    batch, samples, _ = n.tensor("signal", (Size(most=5), Size(least=1, most=1025), parts))
    window = n.tensor("window", (Size(least=1, most=samples),))
    lengths = window or [each for each in (*_LENGTHS, samples, samples - 1) if 0 < each <= samples] or [1]
    given = None if window else not n.rarely("one frame", 12)
    length = n.argument("frame_length", *lengths, default=window[0] if window else samples, present=given)
    n.require(not window or window[0] == length, "the window must have frame_length elements")
    steps = (2, 1, 3, length, length + 1, max(length // 2, 1), samples + 1)
    step = n.argument("frame_step", *(each for each in steps if (samples - length) * length <= each * 2**14))
    n.require(step > 0, "frame_step must be positive")
    n.output(0, (batch, (samples - length) // step + 1, length // 2 + 1 if onesided else length, 2))


def _output_type(n: Node) -> None:
    if n.choose("typed", False, True):
        n.argument("output_datatype", n.output_dtype(), present=True)


@operator("HannWindow HammingWindow BlackmanWindow")
def window(n: Node) -> None:
    size = n.argument("size", *_LENGTHS, 0, 1025, 4097)
    n.require(size >= 0, "size must not be negative")
    n.flag("periodic")
    n.argument("alpha", 0.5, 1.0)
    n.argument("beta", 0.5, 0.0)
    _output_type(n)
    n.output(0, (size,))


@operator("MelWeightMatrix", exact=(3, 4), weight=5)
def mel_weights(n: Node) -> None:
    bands = n.argument("num_mel_bins", 3, 1, 2, 8, 13, 40, 80, 0)
    length = n.argument("dft_length", 16, *_LENGTHS, 255, 1024)
    rate = n.argument("sample_rate", 16000, 8192, 44100, 100)
    n.require(bands >= 0 and length >= 0, "sizes must not be negative")
    n.argument("lower_edge_hertz", 0.0, rate / 400, rate / 50, rate / 8)
    n.argument("upper_edge_hertz", rate * 0.475, rate / 2, rate / 4, rate / 7)
    _output_type(n)
    n.output(0, (length // 2 + 1, bands))


def _signal_axes(n: Node) -> int:
    count: int = n.argument("signal_ndim", 1, 2, 3, default=1)
    n.require(1 <= count <= 3, "a signal has one to three axes")
    n.require(n.argument("onesided", 1, default=1) == 1, "onesided must be 1")
    n.require(n.argument("normalized", 0, default=0) == 0, "normalized must be 0")
    return count


@operator("com.microsoft.Rfft", specials=Specials.SPREAD)
def real_transform(n: Node) -> None:
    x = n.tensor(0, (Axes(most=2), *[SOME] * (_signal_axes(n) - 1), Size(2, multiple=2)))
    n.output(0, (*x[:-1], x[-1] // 2 + 1, 2))


@operator("com.microsoft.Irfft", specials=Specials.SPREAD)
def inverse_real_transform(n: Node) -> None:
    """It inverts a real signal's transform, and so only that is drawn."""
    count = _signal_axes(n)

    def spectrum(rng: np.random.Generator, shape: Shape) -> Array:
        values = np.fft.rfftn(rng.normal(size=(*shape[:-2], 2 * shape[-2] - 2)), axes=range(-count, 0))
        return np.stack([values.real, values.imag], -1)

    x = n.tensor(0, (Axes(most=2), *[SOME] * (count - 1), Size(2), 2), data=spectrum)
    n.output(0, (*x[:-2], 2 * x[-2] - 2))


@operator("com.microsoft.ComplexMul com.microsoft.ComplexMulConj")
def complex_product(n: Node) -> None:
    a = n.tensor(0, (Axes(), 2))
    b = n.tensor(1, a, Broadcast(a))
    n.require(b[-1:] == (2,), "the last axis must hold a real and an imaginary part")
    n.output(0, np.broadcast_shapes(a, b))
