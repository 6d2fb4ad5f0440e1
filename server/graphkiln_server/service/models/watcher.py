"""Keeping the catalog like the files.

It polls, because network volumes send no events, and Kubernetes updates a volume by moving a link above it.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphkiln.errors import Error, InvalidArguments, InvalidFile

from ...runtime.registry import Registry
from ..failures import as_error
from .loading import Stamps, load, stamps
from .sources import Place, Source, find_sources

log = logging.getLogger(__name__)

# The cause of a failure may lie outside the files, as a lack of memory does.
RETRY_SECONDS = 60


class _State(NamedTuple):
    source: Source
    files: Stamps


class Watcher:
    def __init__(self, arguments: Sequence[str], defaults: Mapping[str, str], registry: Registry) -> None:
        self._arguments, self._defaults, self._registry = arguments, defaults, registry
        self._places: list[Place] = []
        self._tried: dict[str, _State] = {}
        self._retry_at: dict[str, float] = {}

    def load_all(self) -> None:
        """At the start there is no old version to fall back on, so any failure is raised."""
        try:
            self._places = [Place(argument, self._defaults) for argument in self._arguments]
            states = self._look()
        except OSError as error:
            raise InvalidFile(f"cannot read {error.filename}: {error.strerror}") from None
        if not states:
            raise InvalidArguments(
                f"there is no NAME.onnx, NAME/model.onnx or NAME/1/model.onnx in {', '.join(self._arguments)}"
            )
        for name, state in states.items():
            try:
                self._load(state)
            except Error as error:
                raise type(error)(f"model {name!r}: {error}") from None

    def watch(self, seconds: float) -> None:
        """Forever. A change counts once two looks in a row agree on it, so a copy under way is left to finish."""
        before, trouble = dict(self._tried), ""
        while True:
            time.sleep(seconds)
            try:
                now, trouble = self._look(), ""
            except (Error, OSError) as error:
                if trouble != (trouble := str(error)):
                    log.error("the models stay as they were: %s", trouble)
                    self._registry.counts["model_load_failures"] += 1
                continue
            for name in sorted(self._tried.keys() | now.keys()):
                if now.get(name) == before.get(name):
                    self._update(name, now.get(name))
            before = now

    def _look(self) -> dict[str, _State]:
        states = {}
        for name, source in find_sources(self._places).items():
            known = self._tried[name].files if name in self._tried else ()
            states[name] = _State(source, stamps({source.file, source.options_file, *known}))
        return states

    def _update(self, name: str, state: _State | None) -> None:
        if state is None:
            del self._tried[name]
            self._registry.catalog.models.pop(name, None)
            log.info("model %r was removed", name, extra={"model": name})
        elif state != self._tried.get(name) or time.monotonic() > self._retry_at.get(name, float("inf")):
            try:
                self._load(state)
            except Exception as exception:
                self._retry_at[name] = time.monotonic() + RETRY_SECONDS
                self._registry.counts["model_load_failures"] += 1
                error = as_error(exception)
                log.error("model %r stays as it was: %r", name, str(error), extra={"model": name})

    def _load(self, state: _State) -> None:
        name, started = state.source.name, time.monotonic()
        self._tried[name] = state
        model, external_data = load(state.source, self._registry)
        self._tried[name] = state._replace(files=external_data | state.files)
        self._retry_at.pop(name, None)
        self._registry.catalog.models[name] = model
        self._registry.counts["model_loads"] += 1
        seconds = time.monotonic() - started
        log.info("model %r was loaded from %s in %.1f s", name, state.source.file, seconds, extra={"model": name})
