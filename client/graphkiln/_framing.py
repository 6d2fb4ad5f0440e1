"""An upload's chunk, written into its message without protobuf, which would copy it twice more."""

from __future__ import annotations

from typing import TypeAlias

from .v1.service_pb2 import SessionRequest, UploadRequest

Chunk: TypeAlias = bytes | memoryview

LENGTH_DELIMITED = 2


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def opening(field: int, length: int) -> bytes:
    return _varint(field << 3 | LENGTH_DELIMITED) + _varint(length)


def with_chunk(request: SessionRequest, chunk: Chunk) -> bytes:
    """A parser merges two mentions of a field, so the request may already have an `upload`."""
    inner = opening(UploadRequest.CHUNK_FIELD_NUMBER, len(chunk))
    outer = opening(SessionRequest.UPLOAD_FIELD_NUMBER, len(inner) + len(chunk))
    return b"".join((request.SerializeToString(), outer, inner, chunk))
