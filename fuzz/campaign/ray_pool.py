"""Runs a campaign's drivers on a Ray cluster. Every node needs ortfuzz, and fetches the build for itself."""

import os
import uuid
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.campaign.driver import Driver
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.errors import OrtfuzzError
from ortfuzz.fuzz.harness.runtime import Runtime, open_runtime

# Several drivers share a GPU, since each spends most of its time on the CPU.
_GPU_SHARE = 0.125
_RETRIES = 10

_drivers: dict[str, Driver] = {}


class RayPool:
    """Ray runs a task again if its worker or node is lost. With `gpu`, tasks go to nodes that have one."""

    def __init__(self, plan: Plan, address: str, jobs: int | None, index: Index, *, gpu: bool) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise OrtfuzzError("--ray needs Ray. Install ortfuzz with its `ray` extra") from None
        try:
            ray.init(address=address, log_to_driver=False, logging_level="error")
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise OrtfuzzError(f"cannot join the Ray cluster at {address}: {error}") from error
        self._ray, resources = ray, ray.cluster_resources()
        if gpu and not resources.get("GPU"):
            ray.shutdown()
            raise OrtfuzzError(f"the Ray cluster at {address} has no GPU; --cuda dry needs none")
        room = min(resources.get("CPU", 1), resources["GPU"] / _GPU_SHARE if gpu else float("inf"))
        self.jobs = jobs or max(int(room), 1)
        share = _GPU_SHARE if gpu else 0
        self._task = ray.remote(num_cpus=1, num_gpus=share, max_retries=_RETRIES, max_calls=0)(_call)
        self._arguments = uuid.uuid4().hex, ray.put(plan), index, "gpu" if gpu else plan.runtime.cuda

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = self._task.remote(*self._arguments, method, *arguments).future()
        return future

    def close(self) -> None:
        self._ray.shutdown()


def _call(campaign: str, plan: Plan, index: Index, cuda: str, method: str, *arguments: Any) -> Any:
    if campaign not in _drivers:
        while _drivers:
            _drivers.popitem()[1].close()

        def here(runtime: Runtime) -> Runtime:
            mode = cuda if runtime.cuda != "off" else "off"
            return open_runtime(resolve_build(runtime.build.label, index), mode, runtime.named)

        baseline = here(plan.baseline) if plan.baseline else None
        _drivers[campaign] = Driver(replace(plan, runtime=here(plan.runtime), baseline=baseline))
    return getattr(_drivers[campaign], method)(*arguments)
