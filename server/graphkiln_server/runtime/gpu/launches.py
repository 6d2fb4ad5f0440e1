"""Starting kernels, one by one or as a CUDA graph."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda
from numpy.typing import NDArray

from graphkiln_kernels.cuda.emit import Cubin
from graphkiln_kernels.cuda.kernel import FUNCTION
from graphkiln_kernels.cuda.maps import WARP

from .device import Device, ok

Slots = NDArray[np.int64]
# After a stage's own slots come the address of the status words, and then a zero.
STATUS, ZERO = -2, -1


class Function:
    """A cubin, loaded."""

    def __init__(self, device: Device, cubin: Cubin) -> None:
        self.variant, self.shared_bytes = cubin.variant, cubin.shared_bytes
        module = ok(cuda.cuModuleLoadData(cubin.image))
        device.release_with(self, lambda: ok(cuda.cuModuleUnload(module)))
        self.handle = ok(cuda.cuModuleGetFunction(module, FUNCTION.encode()))
        limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        ok(cuda.cuFuncSetAttribute(self.handle, limit, self.shared_bytes))


class Binding:
    """A function whose parameters are read from a stage's slots. The driver copies them at each launch."""

    def __init__(self, function: Function, arguments: Sequence[int], slots: Slots) -> None:
        variant = function.variant
        self.function, self.programs = function, arguments[variant.programs]
        self.aligned = [arguments[number] for number in variant.aligned]
        *own, _ = zip(variant.signature.values(), arguments, strict=False)
        self.written, *self.read = [slot for code, slot in own if code.startswith("*")]
        self.numbers = [slot for code, slot in own if not code.startswith("*")]
        # Triton adds two parameters, for scratch memory that our kernels do without.
        places = np.array([*(slot for _, slot in own), STATUS, ZERO, ZERO]) % len(slots)
        self._table = slots.ctypes.data + slots.itemsize * places
        self.table_address = self._table.ctypes.data


@dataclass(frozen=True, slots=True)
class Launch:
    binding: Binding
    programs: int
    round: tuple[int, int] = (ZERO, 0)  # Inside a loop: its counter's slot, and the value that this launch sees.

    def start(self, slots: Slots, stream: Any) -> None:
        function, slots[self.round[0]] = self.binding.function, self.round[1]
        shape = self.programs, 1, 1, WARP * function.variant.warps, 1, 1
        ok(cuda.cuLaunchKernel(function.handle, *shape, function.shared_bytes, stream, self.binding.table_address, 0))

    def as_node(self, slots: Slots) -> Any:
        function, slots[self.round[0]] = self.binding.function, self.round[1]
        node = cuda.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = function.handle, self.binding.table_address
        node.gridDimX, node.gridDimY, node.gridDimZ = self.programs, 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = WARP * function.variant.warps, 1, 1
        node.sharedMemBytes = function.shared_bytes
        return node


class Graph:
    """Each kernel waits only for those whose buffers it shares, so that branches run side by side."""

    def __init__(self, device: Device, launches: Sequence[Launch], slots: Slots) -> None:
        self._launches, self._nodes = launches, list[Any]()
        self._users: collections.defaultdict[int, list[int]] = collections.defaultdict(list)
        graph = ok(cuda.cuGraphCreate(0))
        # It has to outlive its instance, whose nodes are named by its own.
        device.release_with(self, lambda: ok(cuda.cuGraphDestroy(graph)))
        writers: dict[int, int] = {}
        readers: collections.defaultdict[int, list[int]] = collections.defaultdict(list)
        for number, launch in enumerate(launches):
            written, read = launch.binding.written, launch.binding.read
            before = {*readers.pop(written, ()), *(writers[slot] for slot in (written, *read) if slot in writers)}
            needed = [self._nodes[other] for other in sorted(before)]
            self._nodes.append(ok(cuda.cuGraphAddKernelNode(graph, needed, len(needed), launch.as_node(slots))))
            writers[written] = number
            for slot in read:
                readers[slot].append(number)
            for slot in (written, *read):
                self._users[slot].append(number)
        self._instance = instance = ok(cuda.cuGraphInstantiate(graph, 0))
        device.release_with(self, lambda: ok(cuda.cuGraphExecDestroy(instance)))
        self._slots = slots.copy()

    def start(self, slots: Slots, stream: Any) -> None:
        """Only the kernels whose buffers have moved since last time are told of them again."""
        moved = np.flatnonzero(slots != self._slots).tolist()
        for number in {number for slot in moved for number in self._users.get(slot, ())}:
            node = self._launches[number].as_node(slots)
            ok(cuda.cuGraphExecKernelNodeSetParams(self._instance, self._nodes[number], node))
        self._slots[:] = slots
        ok(cuda.cuGraphLaunch(self._instance, stream))
