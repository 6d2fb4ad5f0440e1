"""The log, on standard error."""

from __future__ import annotations

import logging


def configure(level: str, form: str) -> None:
    handler = logging.StreamHandler()
    if form == "json":
        from pythonjsonlogger.json import JsonFormatter  # noqa: PLC0415 - only where it is asked for

        names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=names, timestamp=True))
    logging.basicConfig(format="graphkiln: %(levelname)s: %(message)s", handlers=[handler])
    logging.getLogger("graphkiln_server").setLevel(level.upper())
