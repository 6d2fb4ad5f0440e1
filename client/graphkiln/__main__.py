"""The `graphkiln` command."""

import io
import sys

from .errors import Error
from .printing import printable_lines

_COMMAND_LINE_PACKAGES = ("jinja2", "rich", "typer")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name in a model may be one that the locale cannot spell.
    try:
        from .commands.app import app  # noqa: PLC0415 - the thin client may lack what it imports

        app(prog_name="graphkiln")
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        remedy = "the client with its `cli` extra" if package in _COMMAND_LINE_PACKAGES else "the whole of graphkiln"
        sys.exit(f"graphkiln: this needs the package {package}; install {remedy}")
    except (Error, OSError, MemoryError) as error:
        sys.exit("graphkiln: " + printable_lines(str(error) or "out of memory"))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
