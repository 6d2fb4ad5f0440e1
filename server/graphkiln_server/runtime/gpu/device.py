"""One GPU, as the CUDA driver presents it."""

from __future__ import annotations

import collections
import contextlib
import logging
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver as cuda

from graphkiln.errors import Internal, OutOfMemory, Unimplemented
from graphkiln_kernels.cuda.target import Target

log = logging.getLogger(__name__)

SUCCESS = cuda.CUresult.CUDA_SUCCESS
LONGEST_NAME = 256
# Of CUDA. An older driver lacks the timer that cuda-bindings asks for.
LEAST_VERSION = (12, 8)


class DriverError(Internal):
    pass


def ok(result: tuple[Any, ...]) -> Any:
    """The value that a driver call gave."""
    if (status := result[0]) == SUCCESS:
        return result[-1]
    if status == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemory("the GPU is out of memory")
    raise DriverError(f"the GPU's driver reported {status.name}")


def count_devices() -> int:
    try:
        [status] = cuda.cuInit(0)
    except RuntimeError:
        raise Unimplemented("the GPU engine needs NVIDIA's driver, and this server has no libcuda.so.1") from None
    if status not in (SUCCESS, cuda.CUresult.CUDA_ERROR_NO_DEVICE):
        raise Unimplemented(f"the GPU engine needs NVIDIA's driver, which does not start on this server: {status.name}")
    major, minor = divmod(ok(cuda.cuDriverGetVersion()) // 10, 100)
    if (major, minor) < LEAST_VERSION:
        raise Unimplemented(
            f"the GPU engine needs NVIDIA's driver for CUDA {LEAST_VERSION[0]}.{LEAST_VERSION[1]} or later, "
            f"and this server's is for {major}.{minor}"
        )
    return ok(cuda.cuDeviceGetCount()) if status == SUCCESS else 0


class Description:
    """What can be known without making a context, which takes device memory."""

    def __init__(self, number: int) -> None:
        self.number, self.handle = number, ok(cuda.cuDeviceGet(number))
        self.model: str = ok(cuda.cuDeviceGetName(LONGEST_NAME, self.handle)).partition(b"\0")[0].decode()
        self.memory_bytes: int = ok(cuda.cuDeviceTotalMem(self.handle))
        self.target = Target(
            10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute("COMPUTE_CAPABILITY_MINOR"),
            self._attribute("MULTIPROCESSOR_COUNT"),
            self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )

    def __str__(self) -> str:
        return f"{self.model} (sm_{self.target.capability} with {self.memory_bytes / 2**30:.0f} GiB)"

    def _attribute(self, name: str) -> int:
        return int(
            ok(cuda.cuDeviceGetAttribute(getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self.handle))
        )


class Device:
    def __init__(self, description: Description, on_failure: Callable[[], None]) -> None:
        self.description, self._on_failure = description, on_failure
        self._context = ok(cuda.cuDevicePrimaryCtxRetain(description.handle))
        self._failure: str | None = None
        self._unused: collections.deque[Callable[[], object]] = collections.deque()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Every driver call is made inside this, as any thread may make one."""
        if self._failure:
            raise Internal(self._failure)
        try:
            ok(cuda.cuCtxSetCurrent(self._context))
            yield
        except DriverError as error:
            # A sticky error is one that every later call reports too. Only a new process is rid of it.
            if cuda.cuCtxSynchronize()[0] != SUCCESS and not self._failure:
                self._failure = f"GPU {self.description.number} has failed, and the server must be restarted: {error}"
                log.error("%s", self._failure)
                self._on_failure()
            raise Internal(self._failure or str(error)) from None

    def new_stream(self) -> Any:
        return ok(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def release_with(self, owner: object, release: Callable[[], object]) -> None:
        """A collection may come in the middle of another device's calls, so `release` waits for `collect`."""
        weakref.finalize(owner, self._unused.append, release).atexit = False

    def collect(self) -> None:
        with contextlib.suppress(IndexError):  # Another thread may take the last.
            while self._unused:
                self._unused.popleft()()
