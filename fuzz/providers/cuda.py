"""The CUDA provider, on a GPU or dry."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.compiler import compiled
from ortfuzz.fuzz.errors import ProviderUnavailable, Unavailable
from ortfuzz.fuzz.providers import dry_cuda, gpus
from ortfuzz.fuzz.providers.provider import Provider, library_path

_QUEUES = "CUDA_DEVICE_MAX_CONNECTIONS"
_CONVOLUTIONS = ("Conv", "ConvTranspose", "FusedConv")
_SPATIAL = (
    *("AveragePool", "GlobalAveragePool", "MaxPool", "GlobalMaxPool", "BatchNormalization", "LRN"),
    *("GridSample", "DepthToSpace", "SpaceToDepth"),
)
_ATTENTION = ("Attention", "MultiHeadAttention", "GroupQueryAttention", "PackedAttention", "PackedMultiHeadAttention")

CUDA = Provider(
    "cuda",
    "CUDAExecutionProvider",
    "CUDA",
    # TF32 rounds float32 products to 10 bits. Searching for the fastest convolution is slow and unrepeatable.
    options={"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"},
    checks_options=True,
    memory="cuda",
    variants={
        "prefer_nhwc=1": (*_CONVOLUTIONS, *_SPATIAL),
        **dict.fromkeys(
            (
                "cudnn_conv_algo_search=EXHAUSTIVE",
                "cudnn_conv_algo_search=DEFAULT",
                "cudnn_conv1d_pad_to_nc1d=1",
                "cudnn_conv_use_max_workspace=0",
            ),
            _CONVOLUTIONS,
        ),
        # Flash, memory-efficient, cuDNN and unfused attention.
        **{f"sdpa_kernel={backend}": _ATTENTION for backend in (1, 2, 8, 16)},
    },
)


def load(build: Build, mode: str) -> Provider:
    """`mode` is `gpu` or `dry`."""
    if build.cuda_provider is None:
        raise ProviderUnavailable(f"{build.label} has no CUDA provider; a gpu build has one")
    if mode == "dry":
        summary = "dry CUDA (no GPU: CUDA's optimizers are tested, and the host code of its kernels)"
        return replace(CUDA, summary=summary, mode=mode, runs_kernels=False, environment=stand_ins(build))
    if not gpus.gpus():
        raise ProviderUnavailable("no NVIDIA GPU was found (nvidia-smi lists none); --cuda dry needs none")
    return replace(
        CUDA,
        summary=f"CUDA on {next(iter(gpus.gpus().values()))}",
        mode=mode,
        environment={
            **library_path(after=gpus.library_folders(build)),
            "ORT_ENABLE_ATTENTION_KERNEL_DEBUG_INFO": "1",
        },
        # With two work queues and not eight, a GPU makes nearly twice as many contexts a second.
        in_campaigns={_QUEUES: os.environ.get(_QUEUES, "2")},
        shortcuts=_kept_handles(),
        devices=gpus.gpus(),
        device_variable="CUDA_VISIBLE_DEVICES",
        # A worker's first session creates a CUDA context, and the first use of each library loads its kernels.
        start_seconds=50,
        busy_seconds=3,
        start_bytes=4 << 30,
    )


def _kept_handles() -> dict[str, str]:
    try:
        library = compiled(Path(__file__).with_name("handles.c"))
    except Unavailable as error:
        logging.getLogger(__name__).warning("sessions on the GPU will be slow: %s", error)
        return {}
    return {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}".strip()}


def stand_ins(build: Build) -> dict[str, str]:
    return library_path(before=[dry_cuda.stand_in_libraries(build)])
