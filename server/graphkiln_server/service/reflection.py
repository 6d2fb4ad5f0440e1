"""The standard reflection service, by which a client such as grpcurl learns the messages."""

from __future__ import annotations

import grpc
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from graphkiln.v1 import service_pb2

from .kserve import messages as kserve


def add_to(server: grpc.Server) -> None:
    pool = DescriptorPool()
    files = [module.DESCRIPTOR for module in (service_pb2, kserve, health_pb2, reflection_pb2)]
    for file in files:
        _add(file, pool)
    names = [service.full_name for file in files for service in file.services_by_name.values()]
    reflection.enable_server_reflection(names, server, pool)


def _add(file: FileDescriptor, pool: DescriptorPool) -> None:
    for dependency in file.dependencies:
        _add(dependency, pool)
    pool.AddSerializedFile(file.serialized_pb)
