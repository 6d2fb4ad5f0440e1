"""The `graphkiln` command."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ._embedded import server_command
from .commands.run import run_model
from .errors import Error

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
Address = Annotated[str | None, typer.Option(help="A running server, instead of a private one.")]


@app.callback()
def graphkiln() -> None:
    """A graph compiler behind a gRPC API."""


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def serve(context: typer.Context) -> None:
    """Run a server."""
    # The server parses its own flags, so that this package needs nothing from it.
    command = server_command(context.args)
    os.execv(command[0], command)


@app.command()
def run(
    model: Annotated[Path, typer.Argument(help="An ONNX model, or a oneDNN graph dump ending in .json.")],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(help="NAME=FILE.npy, a FILE.npz keyed by name, or FILE.npy if the model has one input."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The .npz file to write.")] = None,
    address: Address = None,
) -> None:
    """Run a model once, print a line about each output, and save the outputs if asked."""
    run_model(model, inputs or [], output, address)


@app.command()
def demo(
    sentences: Annotated[list[str] | None, typer.Argument(help="What to compare, instead of the samples.")] = None,
    address: Address = None,
) -> None:
    """Fetch MiniLM from the model hub, embed some sentences, and print their similarities and the timings."""
    from .commands.demo import SENTENCES, embed_and_compare  # noqa: PLC0415 - the hub's client is slow to import

    embed_and_compare(sentences or SENTENCES, address)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name in a model may be one that the locale cannot spell.
    try:
        app(prog_name="graphkiln")
    except Error as error:
        sys.exit(f"graphkiln: {error}")


if __name__ == "__main__":
    main()
