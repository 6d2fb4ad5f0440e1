"""Leaving a file's weights where they lie. Protobuf would copy them as it parses, and again to hand them over."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from onnx import GraphProto, ModelProto, TensorProto

from .._framing import LENGTH_DELIMITED, opening

# As the location of external data: the model's own file. No other can have this name.
ITSELF = "\0"
SMALLEST_LEFT_BYTES = 64 << 10
_VARINT, _FIXED_BYTES = 0, {1: 8, 5: 4}


def without_weights(content: memoryview) -> bytes:
    """The same model, with its large initializers as external data in `content`. It may raise ValueError."""

    def tensor(span: slice) -> bytes:
        weights: list[slice] = []

        def leave(data: slice) -> bytes:
            weights.append(data)
            return b""

        stored = TensorProto.FromString(_rewrite(content, span, TensorProto.RAW_DATA_FIELD_NUMBER, leave))
        if len(weights) != 1 or stored.raw_data or stored.data_location == TensorProto.EXTERNAL:
            return bytes(content[span])
        stored.data_location, (data,) = TensorProto.EXTERNAL, weights
        for key, value in {"location": ITSELF, "offset": data.start, "length": data.stop - data.start}.items():
            stored.external_data.add(key=key, value=str(value))
        return stored.SerializeToString()

    def graph(span: slice) -> bytes:
        return _rewrite(content, span, GraphProto.INITIALIZER_FIELD_NUMBER, tensor)

    return _rewrite(content, slice(0, len(content)), ModelProto.GRAPH_FIELD_NUMBER, graph)


def _rewrite(content: memoryview, message: slice, field: int, replace: Callable[[slice], bytes]) -> bytes:
    """The message, with the large values of one field replaced."""
    parts: list[bytes | memoryview] = []
    copied = message.start
    for number, start, value in _fields(content, message):
        if number == field and value.stop - value.start >= SMALLEST_LEFT_BYTES:
            parts += [content[copied:start], opening(field, len(new := replace(value))), new]
            copied = value.stop
    return b"".join([*parts, content[copied : message.stop]])


def _fields(content: memoryview, message: slice) -> Iterator[tuple[int, int, slice]]:
    """Each one's number, where it starts, and where its value is."""
    start = message.start
    while start < message.stop:
        tag, first = _varint(content, start)
        number, kind = divmod(tag, 8)
        if kind == LENGTH_DELIMITED:
            length, first = _varint(content, first)
            end = first + length
        else:
            end = _varint(content, first)[1] if kind == _VARINT else first + _FIXED_BYTES.get(kind, len(content))
        if number == 0 or end > message.stop:
            raise ValueError("a field is malformed")
        yield number, start, slice(first, end)
        start = end


def _varint(content: memoryview, start: int) -> tuple[int, int]:
    """Also gives where it ends."""
    number = 0
    for place, byte in enumerate(content[start : start + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, start + place + 1
    raise ValueError("a number has no end")
