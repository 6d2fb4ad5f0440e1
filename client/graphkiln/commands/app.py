"""The commands and their flags. Each imports its work only when it runs, so that the others start quickly."""
# ruff: noqa: PLC0415

import contextlib
import os
from pathlib import Path
from typing import Annotated

import typer

from .._embedded import SERVER_PACKAGE, server_command
from .inputs import Recipe
from .models import Model
from .options import STYLE, Compiling, Json, Server, with_groups

app = typer.Typer(**STYLE)
# The server parses these commands' flags, so that this package needs nothing from it.
passing_on = app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False
)

Name = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="An ONNX model, a oneDNN graph dump ending in .json, or the name of a model that --address serves.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[INPUT]", help="NAME=FILE.npy, a FILE.npz keyed by name, or FILE.npy if the model has one input."
    ),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        for name in ("graphkiln", "graphkiln-client"):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                print(name, importlib.metadata.version(name))
        raise typer.Exit


@app.callback()
def graphkiln(
    version: Annotated[
        bool, typer.Option("--version", "-V", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """A graph compiler behind a gRPC API."""


@app.command()
@with_groups
def run(
    model: Name,
    inputs: Inputs = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The .npz file to write.")
    ] = None,
    *,
    compiling: Compiling,
    server: Server,
) -> None:
    """Run a model once, and summarise or save its outputs."""
    from .run import run_model

    run_model(Model(model, inputs or [], server, compiling, output=output))


@app.command()
@with_groups
def explain(
    model: Name,
    inputs: Inputs = None,
    profile: Annotated[bool, typer.Option("--profile", help="Time each kernel, beside the machine's limits.")] = False,
    ir: Annotated[bool, typer.Option("--ir", help="Show the program after each pass.")] = False,
    assembly: Annotated[bool, typer.Option("--assembly", help="Show each kernel's machine code.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page.")] = None,
    json: Json = False,
    *,
    recipe: Recipe,
    compiling: Compiling,
    server: Server,
) -> None:
    """Show which ops became which kernels, and where the time goes.

    The model is run to find out. Inputs that are not given are made up.
    """
    from .explain import explain_model

    explain_model(Model(model, inputs or [], server, compiling, recipe, html), profile, ir, assembly, json)


@app.command()
@with_groups
def bench(
    model: Name,
    inputs: Inputs = None,
    seconds: Annotated[float, typer.Option(min=0.001, max=86400, help="How long to measure each contender.")] = 3,
    concurrency: Annotated[int, typer.Option("--concurrency", "-c", min=1, max=512, help="Callers at once.")] = 1,
    resident: Annotated[bool, typer.Option("--resident", help="Keep inputs and outputs on the server.")] = False,
    compare: Annotated[
        bool | None,
        typer.Option(help="Time ONNX Runtime too. On by default where it is installed and the server is private."),
    ] = None,
    json: Json = False,
    *,
    recipe: Recipe,
    compiling: Compiling,
    server: Server,
) -> None:
    """Measure a model's latency and throughput.

    Inputs that are not given are made up.
    """
    from . import bench, terminal

    load = bench.Load(seconds, concurrency, resident)
    report = bench.measure(Model(model, inputs or [], server, compiling, recipe), load, compare)
    (terminal.as_json if json else bench.show)(report)


@passing_on
def serve(context: typer.Context) -> None:
    """Run a server."""
    command = server_command(context.args)
    os.execv(command[0], command)


@app.command()
@with_groups
def status(json: Json = False, *, server: Server) -> None:
    """Show a running server's state and models.

    The address is localhost:50051 unless one is given.
    """
    from . import status, terminal

    (terminal.as_json if json else status.show)(status.ask(server))


@passing_on
def cache(context: typer.Context) -> None:
    """List or clear this machine's cache of executables."""
    command = server_command(context.args, f"{SERVER_PACKAGE}.cache_command")
    os.execv(command[0], command)


@app.command()
@with_groups
def demo(
    sentences: Annotated[list[str] | None, typer.Argument(help="What to compare, instead of the samples.")] = None,
    *,
    server: Server,
) -> None:
    """Fetch MiniLM, and compare the meanings of some sentences."""
    from .demo import SENTENCES, embed_and_compare

    embed_and_compare(sentences or SENTENCES, server)
