"""The driver's functions, with the signatures of cuda.h.

It is as lazy as CUDA allows: a stream does nothing until somebody waits for it, and a graph runs its
nodes in the latest order that their dependencies permit. So a missing wait or edge gives a wrong answer.

SIMULATOR_GPUS sets how many devices there are, SIMULATOR_MEMORY their bytes, and SIMULATOR_VERSION the driver's.
SIMULATOR_FOLDER gets a log of the calls. While it holds a file named `crash` or `lie`, kernels do that, and
while it holds `refuse`, allocations do.
"""

import bisect
import collections
import ctypes
import itertools
import json
import os
import subprocess
import tempfile
import threading
import traceback
import zlib
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import numpy as np

from . import interpreter

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, ILLEGAL_ADDRESS = 1, 2, 100, 201, 700
# Multiprocessors, compute capability, and shared memory: an H100's.
ATTRIBUTES = {16: 132, 75: 9, 76: 0, 97: 232_448}
GPUS, MEMORY = int(os.environ.get("SIMULATOR_GPUS", 1)), int(os.environ.get("SIMULATOR_MEMORY", 80 << 30))
FOLDER = Path(folder) if (folder := os.environ.get("SIMULATOR_FOLDER")) else None
OUT = POINTER(c_uint64)

functions, objects, handles = {}, {}, itertools.count(1000)
lock, thread = threading.RLock(), threading.local()
broken_contexts = set()
Block = collections.namedtuple("Block", "data context")
blocks, starts = {}, []


class DriverError(Exception):
    pass


class KernelNode(ctypes.Structure):
    _fields_ = [("function", c_uint64), ("shape", c_uint * 6), ("shared_bytes", c_uint), ("parameters", c_void_p)]


def api(*types, needs_context=True):
    def register(function):
        def call(*arguments):
            with lock:
                try:
                    if FOLDER:
                        with (FOLDER / "calls").open("a") as log:
                            print(function.__name__, file=log)
                    if needs_context and not hasattr(thread, "context"):
                        return INVALID_CONTEXT
                    if needs_context and thread.context in broken_contexts:
                        return ILLEGAL_ADDRESS
                    return function(*arguments) or 0
                except DriverError as error:
                    return error.args[0]
                except Exception:
                    traceback.print_exc()
                    return INVALID_VALUE

        functions[function.__name__.encode()] = ctypes.CFUNCTYPE(c_int, *types)(call)
        return function

    return register


def install():
    global resolve
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("libcuda.c"), Path(folder, "libcuda.so.1")
        subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, source], check=True)
        loaded = ctypes.CDLL(library)  # From now on this is what its name finds.
    resolve = ctypes.CFUNCTYPE(c_void_p, c_char_p)(lambda name: ctypes.cast(functions.get(name), c_void_p).value)
    c_void_p.in_dll(loaded, "resolve").value = ctypes.cast(resolve, c_void_p).value
    interpreter.repair(check_addresses)


def is_told_to(action):
    return FOLDER and (FOLDER / action).exists()


def new(out, value):
    out[0] = handle = next(handles)
    objects[handle] = thread.context, value


def get(handle):
    context, value = objects[handle]
    assert context == thread.context, "it belongs to another device"
    return value


def destroy(handle):
    get(handle)
    del objects[handle]


def allocate(out, count, context):
    data = np.full(count + 256, 0xFF, np.uint8)  # Which is NaN, for whoever reads it too soon.
    out[0] = start = data.ctypes.data + -data.ctypes.data % 256
    blocks[start] = Block(data[start - data.ctypes.data :][:count], context)
    bisect.insort(starts, start)


def block_of(first, last):
    start = starts[bisect.bisect_right(starts, first) - 1]
    return blocks[start] if start <= first <= last < start + len(blocks[start].data) else None


def check_addresses(first, last):
    if (block := block_of(first, last)) is None or block.context not in (thread.context, "pinned"):
        raise DriverError(ILLEGAL_ADDRESS)


def launch(function, shape, parameters):
    """What a kernel will do. Its parameters are read now."""
    variant, (programs, *rest) = get(function), shape
    assert 0 < programs < 2**31 and rest == [1, 1, 32 * variant["warps"], 1, 1]
    count = len(variant["signature"])
    *words, scratch, profile = (
        ctypes.c_int64.from_address(x).value for x in (c_void_p * (count + 2)).from_address(parameters)
    )
    pointers = [number for number, code in enumerate(variant["signature"].values()) if code[0] == "*"]
    assert scratch == profile == 0 and not any(words[number] % 16 for number in (*pointers, *variant["aligned"]))

    def run():
        get(function)  # It must still be loaded.
        if is_told_to("crash"):
            raise DriverError(ILLEGAL_ADDRESS)
        text = variant["text"].replace("tl.sqrt_rn", "tl.abs") if is_told_to("lie") else variant["text"]
        interpreter.run(text, variant["signature"], words, programs)
        thread.clock = getattr(thread, "clock", 0) + 0.2 + zlib.crc32(text.encode()) % 100 / 500

    return run


def drain(stream):
    try:
        while stream:
            stream.popleft()()
    except DriverError:
        broken_contexts.add(thread.context)
        raise


@api(c_uint, needs_context=False)
def cuInit(flags):
    return 0 if GPUS else NO_DEVICE


@api(POINTER(c_int), needs_context=False)
def cuDriverGetVersion(out):
    out[0] = int(os.environ.get("SIMULATOR_VERSION", 13000))


@api(POINTER(c_int), needs_context=False)
def cuDeviceGetCount(out):
    out[0] = GPUS


@api(POINTER(c_int), c_int, needs_context=False)
def cuDeviceGet(out, number):
    out[0] = range(GPUS)[number]


@api(c_void_p, c_int, c_int, needs_context=False)
def cuDeviceGetName(out, length, device):
    ctypes.memmove(out, b"Simulated H100\0", 15)


@api(POINTER(c_size_t), c_int, needs_context=False)
def cuDeviceTotalMem(out, device):
    out[0] = 80 << 30  # Others may have some of it: see MEMORY.


@api(POINTER(c_int), c_int, c_int, needs_context=False)
def cuDeviceGetAttribute(out, attribute, device):
    out[0] = ATTRIBUTES[attribute]


@api(OUT, c_int, needs_context=False)
def cuDevicePrimaryCtxRetain(out, device):
    out[0] = device + 1


@api(c_uint64, needs_context=False)
def cuCtxSetCurrent(context):
    thread.context = context


@api()
def cuCtxSynchronize():
    for context, value in list(objects.values()):
        if context == thread.context and isinstance(value, collections.deque):
            drain(value)


@api(OUT, c_uint)
def cuStreamCreate(out, flags):
    new(out, collections.deque())


@api(c_uint64)
def cuStreamSynchronize(stream):
    drain(get(stream))


@api(OUT, c_uint)
def cuEventCreate(out, flags):
    new(out, {})


@api(c_uint64, c_uint64)
def cuEventRecord(event, stream):
    (event := get(event)).clear()
    event["stream"] = get(stream)
    get(stream).append(lambda: event.update(time=getattr(thread, "clock", 0)))


@api(c_uint64)
def cuEventSynchronize(event):
    drain(get(event)["stream"])


@api(POINTER(c_float), c_uint64, c_uint64)
def cuEventElapsedTime(out, start, end):
    out[0] = get(end)["time"] - get(start)["time"]


@api(OUT, c_int)
def cuDeviceGetDefaultMemPool(out, device):
    new(out, "pool")


@api(c_uint64, c_int, OUT)
def cuMemPoolSetAttribute(pool, attribute, value):
    assert (get(pool), attribute) == ("pool", 4) and value[0] > 0


@api(c_uint64, c_size_t)
def cuMemPoolTrimTo(pool, kept):
    assert get(pool) == "pool"


@api(OUT, c_size_t, c_uint64)
def cuMemAllocAsync(out, count, stream):
    used = sum(len(block.data) for block in blocks.values() if block.context == thread.context)
    if used + count > MEMORY or is_told_to("refuse"):
        return OUT_OF_MEMORY
    allocate(out, count, "not yet")
    start, context = out[0], thread.context
    return get(stream).append(lambda: blocks.update({start: blocks[start]._replace(context=context)}))


@api(c_uint64, c_uint64)
def cuMemFreeAsync(start, stream):
    assert blocks.pop(start).context == thread.context
    starts.remove(start)


@api(OUT, c_size_t, c_uint)
def cuMemHostAlloc(out, count, flags):
    allocate(out, count, "pinned")


@api(OUT, c_uint64, c_uint)
def cuMemHostGetDevicePointer(out, address, flags):
    out[0] = address


def copy(destination, source, count, stream, host=None):
    def run():
        for start in (destination, source) * bool(count):
            check_addresses(start, start + count - 1)
        ctypes.memmove(destination, source, count)

    assert host is None or block_of(host, host).context == "pinned"
    get(stream).append(run)


@api(c_uint64, c_uint64, c_size_t, c_uint64)
def cuMemcpyHtoDAsync(destination, source, count, stream):
    copy(destination, source, count, stream, host=source)


@api(c_uint64, c_uint64, c_size_t, c_uint64)
def cuMemcpyDtoHAsync(destination, source, count, stream):
    copy(destination, source, count, stream, host=destination)


@api(c_uint64, c_uint64, c_size_t, c_uint64)
def cuMemcpyDtoDAsync(destination, source, count, stream):
    copy(destination, source, count, stream)


@api(OUT, c_char_p)
def cuModuleLoadData(out, image):
    new(out, json.loads(image))


@api(c_uint64)
def cuModuleUnload(module):
    destroy(module)


@api(OUT, c_uint64, c_char_p)
def cuModuleGetFunction(out, module, name):
    assert f"def {name.decode()}(" in get(module)["text"]
    out[0] = module


@api(c_uint64, c_int, c_int)
def cuFuncSetAttribute(function, attribute, value):
    assert get(function) and attribute == 8 and value <= ATTRIBUTES[97]


@api(c_uint64, *[c_uint] * 7, c_uint64, c_void_p, c_void_p)
def cuLaunchKernel(function, *rest):
    *shape, _, stream, parameters, extra = rest
    assert extra is None
    get(stream).append(launch(function, shape, parameters))


@api(OUT, c_uint)
def cuGraphCreate(out, flags):
    new(out, {})


@api(OUT, c_uint64, OUT, c_size_t, POINTER(KernelNode))
def cuGraphAddKernelNode(out, graph, dependencies, count, node):
    needed = [dependencies[number] for number in range(count)]
    assert len(set(needed)) == count and set(needed) <= get(graph).keys()
    out[0] = next(handles)
    get(graph)[out[0]] = needed, launch(node[0].function, node[0].shape, node[0].parameters)


@api(OUT, c_uint64, c_uint64)
def cuGraphInstantiateWithFlags(out, graph, flags):
    new(out, (graph, dict(get(graph))))


@api(c_uint64, c_uint64, POINTER(KernelNode))
def cuGraphExecKernelNodeSetParams(instance, handle, node):
    graph, nodes = get(instance)
    nodes[handle] = get(graph)[handle][0], launch(node[0].function, node[0].shape, node[0].parameters)


@api(c_uint64, c_uint64)
def cuGraphLaunch(instance, stream):
    waiting = dict(get(instance)[1])
    while waiting:
        last_ready = next(x for x in reversed(waiting) if waiting.keys().isdisjoint(waiting[x][0]))
        get(stream).append(waiting.pop(last_ready)[1])


@api(c_uint64)
def cuGraphExecDestroy(instance):
    destroy(instance)


@api(c_uint64)
def cuGraphDestroy(graph):
    destroy(graph)
