"""Chunks of tensors, written into messages and found in them without protobuf, which would copy each twice more.

The bytes are ordinary protobuf. Whatever is not laid out as it is written here goes to the ordinary parser.
"""

from __future__ import annotations

from typing import TypeAlias, TypeVar

from .v1.service_pb2 import DownloadResponse, SessionRequest, SessionResponse, UploadRequest

Chunk: TypeAlias = bytes | memoryview
Message = TypeVar("Message", SessionRequest, SessionResponse)

# Below this, the parser's copies cost less than looking for the chunk does.
_LEAST_BYTES = 32 << 10
_VARINT, _BYTES = 0, 2  # Protobuf's wire types.
# The numbers of the field that holds the message with the chunk, and of the chunk in that.
_UPLOAD = SessionRequest.UPLOAD_FIELD_NUMBER, UploadRequest.CHUNK_FIELD_NUMBER
_DOWNLOAD = SessionResponse.DOWNLOAD_FIELD_NUMBER, DownloadResponse.CHUNK_FIELD_NUMBER


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _opening(field: int, length: int) -> bytes:
    return _varint(field << 3 | _BYTES) + _varint(length)


def _path(fields: tuple[int, int], length: int) -> bytes:
    """What stands just before a chunk of this length."""
    inner = _opening(fields[1], length)
    return _opening(fields[0], len(inner) + length) + inner


def _write(message: Message, fields: tuple[int, int], chunk: Chunk) -> bytes:
    # A parser merges two mentions of a field, so the message may already have the one that holds the chunk.
    return b"".join((message.SerializeToString(), _path(fields, len(chunk)), chunk))


def _number_at(data: bytes, start: int) -> tuple[int, int]:
    """A varint, and where it ends. One that is malformed ends past the data."""
    number = 0
    for count, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, start + count + 1
    return 0, len(data) + 1


def _find(data: bytes, fields: tuple[int, int]) -> tuple[int, int] | None:
    """Where the last field starts and where its chunk does, if it holds a chunk and nothing else."""
    start = 0
    for _ in range(8):
        tag, at = _number_at(data, start)
        value, at = _number_at(data, at)
        if tag & 7 not in (_VARINT, _BYTES):
            break
        if tag & 7 == _BYTES and at + value >= len(data):
            length, chunk_start = _number_at(data, _number_at(data, at)[1])
            fits = chunk_start + length == len(data) and data[start:chunk_start] == _path(fields, length)
            return (start, chunk_start) if fits else None
        start = at + value * (tag & 7 == _BYTES)
    return None


def write_upload(request: SessionRequest, chunk: Chunk) -> bytes:
    return _write(request, _UPLOAD, chunk)


def write_download(response: SessionResponse, chunk: Chunk) -> bytes:
    return _write(response, _DOWNLOAD, chunk)


def read_upload(data: bytes) -> tuple[SessionRequest, Chunk]:
    """Any request, and the chunk of an upload if it has one."""
    if len(data) >= _LEAST_BYTES and (found := _find(data, _UPLOAD)):
        return SessionRequest.FromString(data[: found[0]] + _path(_UPLOAD, 0)), memoryview(data)[found[1] :]
    request = SessionRequest.FromString(data)
    return request, request.upload.chunk if request.HasField("upload") else b""


def read_download(data: bytes) -> tuple[SessionResponse, Chunk]:
    """Any response, and the chunk of a download if it has one."""
    if len(data) >= _LEAST_BYTES and (found := _find(data, _DOWNLOAD)):
        return SessionResponse.FromString(data[: found[0]] + _path(_DOWNLOAD, 0)), memoryview(data)[found[1] :]
    response = SessionResponse.FromString(data)
    return response, response.download.chunk if response.HasField("download") else b""
