"""ORT's execution providers: what each is called, how it is loaded, and whether its kernels really run."""

from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.fuzz.providers.provider import CPU

PROVIDERS = {provider.name: provider for provider in (CPU, CUDA)}
