"""What each call does, whether it came alone or in a session."""

from __future__ import annotations

import hashlib

from graphkiln import wire
from graphkiln.errors import InvalidArguments
from graphkiln.types import DataType, Engine, Policy
from graphkiln.v1 import graph_pb2
from graphkiln.v1 import service_pb2 as messages

from ..compiler.job import Bound, Request
from ..compiler.partition import partition
from ..compiler.ports import resolved
from ..runtime.cancellation import Cancellation
from ..runtime.catalog import name_in
from ..runtime.executable import Executable
from ..runtime.holdings import Holdings
from ..runtime.registry import MissingConstantsError, Registry
from . import onnx_files
from .budget import check_graph
from .transfers import decode_tensor, header


class Operations:
    def __init__(self, registry: Registry, holdings: Holdings) -> None:
        self.registry, self.holdings = registry, holdings

    def partition(self, request: messages.PartitionRequest) -> messages.PartitionResponse:
        check_graph(request.graph, self.registry.limits)
        found = partition(wire.decode_graph(request.graph), Policy(request.policy or Policy.fusion))
        return messages.PartitionResponse(partitions=map(wire.encode_partition, found))

    def compile(self, request: messages.CompileRequest, cancellation: Cancellation) -> messages.CompileResponse:
        is_gpu = Engine(request.graph.engine_kind) is Engine.gpu
        if request.device and not is_gpu:
            raise InvalidArguments(f"device {request.device} was asked for, but only the GPU engine has devices")
        engine = self.registry.engine(f"gpu:{request.device}" if is_gpu else "cpu")
        originals = (
            onnx_files.unpack(request, self.registry, self.holdings, cancellation) if request.WhichOneof("onnx") else []
        )
        check_graph(request.graph, self.registry.limits)
        # However a constant came, the key names it by its content.
        held = [
            self._name_by_content(tensor, cancellation)
            for tensor in request.graph.constants
            if tensor.HasField("handle") or len(tensor.data) > wire.SMALL_CONSTANT_BYTES
        ]
        key = self.registry.key_of(engine, request.SerializeToString(deterministic=True))
        try:
            executable = self.registry.compile(engine, key, lambda: _compile_request(request), cancellation)
        except MissingConstantsError as error:
            return messages.CompileResponse(missing_constants=error.digests)
        del held
        if originals:  # A variant may need them as they were before packing, and their client cannot send them singly.
            executable.companions = tuple(originals)
        self.holdings.pin(executable)
        return messages.CompileResponse(compiled=encode_executable(executable))

    def _name_by_content(self, tensor: graph_pb2.Tensor, cancellation: Cancellation) -> object:
        """Rewrites the message. Returns what keeps the content alive."""
        cancellation.check()
        array = decode_tensor(tensor, self.holdings).in_order()
        if array.buffer.size <= wire.SMALL_CONSTANT_BYTES:
            tensor.CopyFrom(header(array, tensor.id, data=array.buffer.bytes.tobytes()))
            return None
        tensor.CopyFrom(header(array, tensor.id, sha256=hashlib.sha256(array.buffer.bytes.data).digest()))
        return self.registry.share_constant(tensor.sha256, array.buffer)

    def query(self, request: messages.QueryRequest) -> messages.QueryResponse:
        if not name_in(key := request.executable_id):
            return messages.QueryResponse(compiled=encode_executable(self.registry.find(key)))
        model = self.registry.catalog.find(key)
        response = messages.QueryResponse(compiled=encode_executable(model.executable))
        response.compiled.id = model.id
        return response

    def describe(self, request: messages.DescribeRequest) -> messages.DescribeResponse:
        registry = self.registry
        return messages.DescribeResponse(
            target=registry.target.name,
            threads=registry.threads,
            resident_tensors=len(self.holdings),
            models=sorted(registry.catalog.models),
            gpus=registry.gpus.describe(),
            compiles=registry.counts["compiles"],
            disk_loads=registry.counts["disk_loads"],
            uploaded_bytes=registry.counts["uploaded_bytes"],
        )


def _compile_request(request: messages.CompileRequest) -> Request:
    constants = {}
    for tensor in request.graph.constants:
        dtype, shape = DataType(tensor.data_type), tuple(tensor.dims)
        if tensor.HasField("sha256"):
            wire.byte_count(dtype, shape)
            if len(tensor.sha256) != hashlib.sha256().digest_size:
                raise InvalidArguments(f"the constant for tensor {tensor.id} is not named by a SHA-256")
            constants[tensor.id] = Bound(dtype, shape, tensor.sha256)
        else:
            constants[tensor.id] = Bound.of(dtype, shape, wire.decode_array(tensor).tobytes())
    return Request(
        wire.decode_graph(request.graph), constants, {port.id: wire.decode_logical(port) for port in request.ports}
    )


def encode_executable(executable: Executable) -> graph_pb2.CompiledPartition:
    plan, signature = executable.plan, executable.code.signature
    assert signature is not None
    ports = {port.id: port for port in (*plan.inputs, *plan.outputs)}
    return graph_pb2.CompiledPartition(
        id=executable.key,
        inputs=[wire.encode_logical(resolved(tensor, ports.get(tensor.id))) for tensor in signature.inputs],
        outputs=[wire.encode_logical(resolved(tensor, ports.get(tensor.id))) for tensor in signature.outputs],
        kernels=[graph_pb2.Kernel(name=step.kernel, op_ids=step.op_ids) for step in plan.main.steps],
        constant_bytes=executable.constant_bytes,
        inplace_ports={source: port for port, source in plan.overwritable.items()},
        scratchpad_bytes=executable.stage.scratchpad_bytes,
    )
