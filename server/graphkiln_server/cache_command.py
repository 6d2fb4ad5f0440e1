"""`graphkiln cache`."""

import contextlib
import datetime
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from graphkiln.commands import terminal
from graphkiln.commands.options import STYLE, Json
from graphkiln.printing import counted, signature, size_text

from .runtime.code import Code
from .runtime.disk import DiskCache
from .service.settings import Settings

app = typer.Typer(help="This machine's cache of executables. It is safe to clear while servers run.", **STYLE)
Folder = Annotated[Path, typer.Option("--cache-dir", envvar="GRAPHKILN_CACHE_DIR", help="The cache's folder.")]
_LONGEST_CONTENT = 100


def _content(cache: DiskCache, file: Path) -> str:
    try:
        value = cache.peek(file)
    except Exception:  # Its classes have changed since, and unpickling can then raise anything.
        return "(from another version)"
    if not isinstance(value, Code):
        return "(damaged)" if value is None else "(code that all executables share)"
    if value.signature is None:
        return f"{value.engine}: a variant or a later stage of another"
    return f"{value.engine}: {signature(value.signature.inputs, value.signature.outputs)}"


def _entries(cache: DiskCache) -> Iterator[dict[str, Any]]:
    for file in cache.files():
        with contextlib.suppress(FileNotFoundError):  # A server may evict it meanwhile.
            status = file.stat()
            used = datetime.datetime.fromtimestamp(status.st_mtime).astimezone().isoformat(timespec="seconds")
            yield {"id": file.stem, "bytes": status.st_size, "last_used": used, "content": _content(cache, file)}


@app.command("list")
def list_entries(folder: Folder = Settings.cache_dir, json: Json = False) -> None:
    """List the entries, the most recently used first."""

    def row(entry: dict[str, Any]) -> list[str]:
        content = entry["content"][:_LONGEST_CONTENT] + "..." * (len(entry["content"]) > _LONGEST_CONTENT)
        used = entry["last_used"][:16].replace("T", " ")
        return [entry["id"].removeprefix("variant-")[:12], size_text(entry["bytes"]), used, content]

    entries = sorted(_entries(DiskCache(folder)), key=lambda entry: entry["last_used"], reverse=True)
    if json:
        terminal.as_json(entries)
        return
    if entries:
        terminal.table(["Id", ">Size", "Last used", "Content"], map(row, entries))
    terminal.say(f"{_amount([entry['bytes'] for entry in entries])} in {folder}")


@app.command()
def clear(folder: Folder = Settings.cache_dir) -> None:
    """Remove every entry. Other files in the folder stay."""
    removed = []
    for file in DiskCache(folder).files():
        with contextlib.suppress(FileNotFoundError):
            size = file.stat().st_size
            file.unlink()
            removed.append(size)
    terminal.say(f"Removed {_amount(removed)} from {folder}")


@app.command("dir")
def show_folder(folder: Folder = Settings.cache_dir) -> None:
    """Print the cache's folder."""
    print(folder)


def _amount(sizes: list[int]) -> str:
    return f"{counted(len(sizes), 'file')} ({size_text(sum(sizes))})"


if __name__ == "__main__":
    try:
        app(prog_name="graphkiln cache")
    except OSError as error:
        sys.exit(f"graphkiln: {error}")
