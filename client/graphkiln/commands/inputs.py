"""A model's inputs on the command line: read from files, or made up."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from typer import Option

from .. import DataType, InvalidArguments, LogicalTensor, printing, wire
from .._arrays import as_array
from ..formats import numpy_files

Feed = dict[LogicalTensor, NDArray[Any]]
Given = Sequence[tuple[str | None, NDArray[Any]]]

# For a dimension that nothing sets: the first is likely a batch, and any other a length or a side.
FIRST_SIZE, OTHER_SIZE = 1, 128


def split(argument: str) -> tuple[str | None, Path]:
    """NAME=FILE or FILE. Either may itself have an equals sign, so the reading that names a file wins."""
    readings: list[tuple[str | None, str]] = [(None, argument)]
    readings += [(argument[:at], argument[at + 1 :]) for at, letter in enumerate(argument) if letter == "="]
    # A shell leaves the tilde in NAME=~/FILE alone, unless the name could be a variable's.
    files = [(name, Path(os.path.expanduser(file))) for name, file in readings]  # noqa: PTH111 - it never raises
    return next((reading for reading in files if os.path.exists(reading[1])), files[-1])  # noqa: PTH110 - nor this


def read(arguments: Iterable[str]) -> Iterator[tuple[str | None, NDArray[Any]]]:
    for name, file in map(split, arguments):
        content = numpy_files.read(file)
        if not isinstance(content, dict):
            yield name, content
        elif name is None:
            yield from content.items()
        else:
            raise InvalidArguments(f"{file} names its own arrays, so give it without '{name}='")


def _takes(ports: Iterable[LogicalTensor]) -> str:
    return "the model takes " + (printing.ports({port.key: port for port in ports}) or "no inputs")


def match(given: Given, ports: Sequence[LogicalTensor], *, all_of_them: bool) -> Feed:
    """Mistakes are found here, before a long compile."""
    by_name, feed = {str(port.key): port for port in ports}, {}
    for name, array in given:
        if name is None and len(ports) != 1:
            raise InvalidArguments(f"write NAME=FILE.npy to say which input a file is for; {_takes(ports)}")
        if (port := ports[0] if name is None else by_name.get(name)) is None:
            raise InvalidArguments(f"there is no input {name!r}; {_takes(ports)}")
        if port in feed:
            raise InvalidArguments(f"input {port.key!r} is given twice")
        feed[port] = array if port.dtype is DataType.undef else numpy_files.restore(array, port.dtype.numpy, port.label)
    if all_of_them and (missing := [port.key for port in ports if port not in feed]):
        raise InvalidArguments(f"no array is given for {', '.join(map(repr, missing))}; {_takes(ports)}")
    return feed


@dataclass
class Recipe:
    """How to make up inputs. Floats are normal, and integers are ones, which suit ids and masks alike."""

    dim: Annotated[
        list[str] | None,
        Option(metavar="NAME=SIZE", help="A named dimension. Otherwise a first axis is 1, and any other 128."),
    ] = None
    shape: Annotated[list[str] | None, Option(metavar="INPUT=SIZES", help="An input's shape, as in x=8,3,64,64.")] = (
        None
    )
    fill: Annotated[list[str] | None, Option(metavar="INPUT=NUMBER", help="An input's every element.")] = None

    def __post_init__(self) -> None:
        self.dims = _settings(self.dim, _size, "--dim batch=8")
        self.shapes = _settings(self.shape, _shape, "--shape image=8,3,224,224")
        self.fills = _settings(self.fill, _number, "--fill length=12")

    def check(self, ports: Sequence[LogicalTensor]) -> None:
        names = {str(port.key) for port in ports}
        if unknown := sorted((self.shapes.keys() | self.fills.keys()) - names):
            raise InvalidArguments(f"there is no input {unknown[0]!r}; {_takes(ports)}")
        if unknown := sorted(self.dims.keys() - {dim for port in ports for dim in port.shape or ()}):
            raise InvalidArguments(f"no input has a dimension named {unknown[0]!r}; {_takes(ports)}")

    def complete(self, feed: Feed, ports: Sequence[LogicalTensor]) -> Feed:
        """An array for each port. Named dimensions follow the arrays and shapes that are given."""
        shapes = {port: self.shapes[str(port.key)] for port in ports if str(port.key) in self.shapes}
        shapes |= {port: array.shape for port, array in feed.items()}
        sizes = {d: n for port, shape in shapes.items() for d, n in zip(port.shape or (), shape, strict=False) if d}
        sizes.update(self.dims.items())

        def size(axis: int, dim: int | str | None) -> int:
            usual = OTHER_SIZE if axis else FIRST_SIZE
            return dim if isinstance(dim, int) else sizes.setdefault(dim, usual) if dim else usual

        random = np.random.default_rng(0)

        def made_up(port: LogicalTensor) -> NDArray[Any]:
            if port.dtype is DataType.undef or (port.shape is None and port not in shapes):
                hint = "give its array" if port.dtype is DataType.undef else f"pass --shape {port.key}=SIZES"
                raise InvalidArguments(f"{port.label} is {port}, which is too little to make it up from; {hint}")
            shape = shapes[port] if port in shapes else tuple(size(*axis) for axis in enumerate(port.shape or ()))
            wire.byte_count(port.dtype, shape)
            if str(port.key) in self.fills or numpy_files.stored_type(port.dtype.numpy).kind != "f":
                return np.full(shape, as_array(self.fills.get(str(port.key), True), port.label, port.dtype.numpy))
            return np.asarray(random.standard_normal(shape, np.float32), port.dtype.numpy)

        return {port: feed[port] if port in feed else made_up(port) for port in ports}


def _size(text: str) -> int:
    if (size := int(text)) < 0:
        raise ValueError
    return size


def _shape(text: str) -> tuple[int, ...]:
    return tuple(_size(part) for part in text.strip("[]()").replace("x", ",").split(",") if part.strip())


def _number(text: str) -> float:
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def _settings(texts: Sequence[str] | None, convert: Callable[[str], Any], example: str) -> dict[str, Any]:
    settings = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        try:
            if not name:
                raise ValueError
            settings[name] = convert(value)
        except ValueError:
            raise InvalidArguments(f"cannot read {text!r}; write it as in {example}") from None
    return settings
