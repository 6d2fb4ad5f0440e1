"""The MODEL argument: a file to compile, or the name of a model that a server has."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import graphkiln as gk

from .. import printing
from . import inputs
from .inputs import Feed, Recipe
from .options import Compiling, Server
from .output import replacing


class Model:
    """With the arrays that were given for it. A file is read, and they are checked, before any server starts."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        server: Server,
        compiling: Compiling,
        recipe: Recipe | None = None,
        output: Path | None = None,
    ) -> None:
        self.name, self.server, self.compiling, self._recipe, self._output = name, server, compiling, recipe, output
        files = [Path(name), *(file for _, file in map(inputs.split, arguments))]
        if output and os.path.realpath(output) in map(os.path.realpath, files):
            raise gk.InvalidArguments(f"the outputs would replace {output}, which this run reads")
        self._given = list(inputs.read(arguments))
        self.graph: gk.Graph | None = None
        if server.address is None or (os.path.exists(name) and not os.path.isdir(name)):  # noqa: PTH110, PTH112 - never raise
            self.graph = gk.load(name, overridable=[name for name, _ in self._given if name is not None])
            self._accept(self.graph.ports()[0])

    def writing(self) -> contextlib.AbstractContextManager[IO[bytes] | None]:
        return replacing(self._output) if self._output else contextlib.nullcontext()

    def describe(self, client: gk.Client) -> dict[str, Any]:
        """How each report starts."""
        about = client.describe()
        server = {"address": self.server.address, "target": about.target, "threads": about.threads}
        return {"model": self.name, "server": server, "engine": self.compiling.engine}

    def _accept(self, ports: Sequence[gk.LogicalTensor]) -> None:
        self._feed = inputs.match(self._given, ports, all_of_them=self._recipe is None)
        if self._recipe:
            self._recipe.check(ports)

    def compile(self, client: gk.Client, part: gk.Partition | None = None) -> tuple[gk.Executable, dict[Any, Any]]:
        """The executable, and inputs for it."""
        if self.graph is None:
            if self.name not in (served := client.describe().models):
                listed = ", ".join(served) or "none"
                raise gk.InvalidFile(f"{self.name} is neither a file nor a model of the server, which has: {listed}")
            if self.compiling != Compiling():
                raise gk.InvalidArguments(
                    "a served model is compiled already, so it takes no --engine or --fpmath-mode"
                )
            executable = client.model(self.name)
            self._accept(ports := list(executable.inputs.values()))
            feed = self._complete(ports)
        else:
            feed = self._complete((part.subgraph() if part else self.graph).ports()[0])
            # A compile needs every rank, which some models leave open.
            ranked = [
                gk.LogicalTensor(port.id, port.dtype, array.shape, name=port.name)
                for port, array in feed.items()
                if port.shape is None
            ]
            executable = client.compile(part or self.graph, inputs=ranked, **vars(self.compiling))
        return executable, {port.key: array for port, array in feed.items() if port.key in executable.inputs}

    def _complete(self, ports: Sequence[gk.LogicalTensor]) -> Feed:
        return self._recipe.complete(self._feed, ports) if self._recipe else self._feed

    @contextlib.contextmanager
    def doubting(self, feed: dict[Any, Any]) -> Iterator[None]:
        """Where inputs were made up, they may be what a run refuses."""
        try:
            yield
        except (gk.InvalidArguments, gk.InvalidShape) as error:
            given = {port.key for port in self._feed}
            if listed := printing.ports({key: printing.described(x) for key, x in feed.items() if key not in given}):
                hint = (
                    f"These inputs were made up: {listed}. Choose others with --dim, --shape or --fill, or give files."
                )
                raise type(error)(f"{error}\n{hint}") from None
            raise
