"""`graphkiln run`: a model, from arrays in files to arrays in a file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import DataType, Graph, InvalidArguments, LogicalTensor, connect, load
from ..formats import numpy_files


def run_model(model: Path, arguments: Sequence[str], output: Path | None, address: str | None) -> None:
    sources = [_split(argument) for argument in arguments]
    if output and os.path.realpath(output) in map(os.path.realpath, (model, *(file for _, file in sources))):
        raise InvalidArguments(f"the outputs would replace {output}, which this run reads")
    given = [entry for name, file in sources for entry in _arrays(name, file)]
    graph = load(model, overridable=[name for name, _ in given if name is not None])
    feed = _match(given, _input_ports(graph))

    with numpy_files.replacing(output) if output else contextlib.nullcontext() as stream:
        results = _execute(graph, feed, address)
        if stream:
            numpy_files.write(stream, results)
    width = max(map(len, results), default=0)
    for name, array in results.items():
        print(f"{name:<{width}}  {_summary(array)}")


def _split(argument: str) -> tuple[str | None, Path]:
    """NAME=FILE or FILE. Either may itself have an equals sign, so the reading that names a file wins."""
    readings: list[tuple[str | None, str]] = [(None, argument)]
    readings += [(argument[:at], argument[at + 1 :]) for at, letter in enumerate(argument) if letter == "="]
    # A shell leaves the tilde in NAME=~/FILE alone, unless the name could be a variable's.
    files = [(name, Path(os.path.expanduser(file))) for name, file in readings]  # noqa: PTH111 - it never raises
    return next((reading for reading in files if os.path.exists(reading[1])), files[-1])  # noqa: PTH110 - nor this


def _arrays(name: str | None, file: Path) -> Iterator[tuple[str | None, NDArray[Any]]]:
    content = numpy_files.read(file)
    if not isinstance(content, dict):
        yield name, content
    elif name is None:
        yield from content.items()
    else:
        raise InvalidArguments(f"{file} names its own arrays, so give it without '{name}='")


def _input_ports(graph: Graph) -> dict[str, LogicalTensor]:
    known = {tensor.id for op in graph.ops for tensor in op.outputs if tensor} | graph.constants.keys()
    return {str(tensor.key): tensor for tensor in graph.tensors().values() if tensor.id not in known}


def _match(
    given: Sequence[tuple[str | None, NDArray[Any]]], ports: Mapping[str, LogicalTensor]
) -> dict[LogicalTensor, NDArray[Any]]:
    """Mistakes are found here, before a long compile."""
    takes = "the model takes " + (", ".join(f"{name}: {port}" for name, port in ports.items()) or "no inputs")
    feed = {}
    for name, array in given:
        if name is None and len(ports) != 1:
            raise InvalidArguments(f"write NAME=FILE.npy to say which input a file is for; {takes}")
        if (port := ports.get(next(iter(ports)) if name is None else name)) is None:
            raise InvalidArguments(f"there is no input {name!r}; {takes}")
        if port in feed:
            raise InvalidArguments(f"input {port.key!r} is given twice")
        feed[port] = array
    if missing := [port.key for port in ports.values() if port not in feed]:
        raise InvalidArguments(f"no array is given for {', '.join(map(repr, missing))}; {takes}")
    return feed


def _execute(graph: Graph, feed: Mapping[LogicalTensor, NDArray[Any]], address: str | None) -> dict[str, NDArray[Any]]:
    # A compile needs every rank, which some models leave open.
    ranked = [
        LogicalTensor(port.id, port.dtype, array.shape, name=port.name)
        for port, array in feed.items()
        if port.shape is None
    ]
    with connect(address) as client:
        executable = client.compile(graph, inputs=ranked)
        inputs = {
            key: numpy_files.restore(array, executable.inputs[key].dtype.numpy, port.label)
            for port, array in feed.items()
            if (key := port.key) in executable.inputs
        }
        return {str(key): array for key, array in executable.run(inputs).items()}


def _summary(array: NDArray[Any]) -> str:
    parts = [f"{DataType.of(array.dtype)}{list(array.shape)}"]
    values = array.astype(numpy_files.stored_type(array.dtype), copy=False)
    finite = values[np.isfinite(values)]
    if finite.size:
        style = ".6g" if finite.dtype.kind == "f" else "d"
        with np.errstate(over="ignore"):
            mean = finite.mean(dtype=np.float64)
        parts.append(f"min {finite.min().item():{style}}  max {finite.max().item():{style}}  mean {mean:.6g}")
    if finite.size < values.size:
        parts.append(f"{values.size - finite.size} not finite")
    return "  ".join(parts)
