"""The protocol's messages, in a pool of their own: in the shared one, their names would clash with tritonclient's."""

from __future__ import annotations

import importlib.resources
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

# protos/generate.py writes this file.
[_FILE] = FileDescriptorSet.FromString((importlib.resources.files(__package__) / "inference.binpb").read_bytes()).file
DESCRIPTOR = DescriptorPool().AddSerializedFile(_FILE.SerializeToString())
SERVICE = DESCRIPTOR.services_by_name["GRPCInferenceService"]


def response(method: str, **fields: Any) -> Any:
    return GetMessageClass(SERVICE.methods_by_name[method].output_type)(**fields)
