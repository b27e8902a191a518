"""ORT's execution providers: what each is called, how it is loaded, and whether its kernels really run.

A module here that has a `PROVIDER` makes it known. Its `load(named)` gives that provider as it works on this
machine, or raises ProviderUnavailable. Any other name is taken for one that the build has, or that a library adds.
The CPU is always there, and CUDA has modes of its own, so the runtime loads those two itself.
"""

import importlib
import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from types import ModuleType

from ortfuzz.fuzz.errors import ProviderUnavailable
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.fuzz.providers.provider import CPU, Named, Provider, short_name


@cache
def _modules() -> dict[str, ModuleType]:
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return {module.PROVIDER.name: module for module in modules if hasattr(module, "PROVIDER")}


def known() -> list[Provider]:
    return [module.PROVIDER for module in _modules().values()]


def described(name: str) -> Provider:
    """What holds for a provider on any machine."""
    return next((each for each in (CPU, CUDA, *known()) if each.name == name), None) or Provider(name, "", name)


def load(named: Named, built_in: Sequence[str]) -> Provider:
    """`built_in` has ORT's names for the providers that the build has."""
    own = next((each for each in built_in if short_name(each) == named.name), None)
    if named.name in _modules():
        loaded: Provider = _modules()[named.name].load(replace(named, built_in=bool(own)))
        return loaded
    if named.library:
        return replace(described(named.name), library=named.library)
    if own:
        return replace(described(named.name), ort_name=own)
    others = ", ".join(dict.fromkeys([*map(short_name, built_in), *_modules()]))
    raise ProviderUnavailable(
        f"this build has no provider {named.name!r}. Take one of {others}, or name a plugin as NAME=LIBRARY"
    )
