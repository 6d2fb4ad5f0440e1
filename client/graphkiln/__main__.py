"""The `graphkiln` command."""

import os
import sys
from typing import Annotated

import typer

from ._embedded import server_command
from .errors import Error

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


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
def demo(
    sentences: Annotated[list[str] | None, typer.Argument(help="What to compare, instead of the samples.")] = None,
    address: Annotated[str | None, typer.Option(help="A running server, instead of a private one.")] = None,
) -> None:
    """Fetch MiniLM from the model hub, embed some sentences, and print their similarities and the timings."""
    from .demo import SENTENCES, embed_and_compare  # noqa: PLC0415 - the hub's client is slow to import

    embed_and_compare(sentences or SENTENCES, address)


def main() -> None:
    try:
        app(prog_name="graphkiln")
    except Error as error:
        sys.exit(f"graphkiln: {error}")


if __name__ == "__main__":
    main()
