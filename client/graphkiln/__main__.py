"""The `graphkiln` command."""

import os

import typer

from ._embedded import server_command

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


if __name__ == "__main__":
    app(prog_name="graphkiln")
