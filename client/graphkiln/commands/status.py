"""`graphkiln status`: what a running server says of itself."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from .. import Executable, Unavailable
from ..printing import size_text
from . import terminal
from .options import Server

USUAL_ADDRESS = "localhost:50051"


def ask(server: Server) -> dict[str, Any]:
    try:
        client = dataclasses.replace(server, address=server.address or USUAL_ADDRESS).connect()
    except Unavailable as error:
        hint = "" if server.address else "\nStart one with `graphkiln serve`, or name another with --address."
        raise Unavailable(f"{error}{hint}") from None
    with client:
        facts = dataclasses.asdict(client.describe())
        del facts["resident_tensors"]  # Those are this client's own.
        return {"address": client.address, **facts, "models": {n: _model(client.model(n)) for n in facts["models"]}}


def _model(model: Executable) -> dict[str, Any]:
    inputs, outputs = ({str(key): str(port) for key, port in side.items()} for side in (model.inputs, model.outputs))
    return {"inputs": inputs, "outputs": outputs, "constant_bytes": model.constant_bytes}


def show(state: Mapping[str, Any]) -> None:
    def text(name: str, value: Any) -> str:
        if isinstance(value, tuple | dict):
            return ", ".join(map(str, value)) or "none"
        return size_text(value) if name.endswith("_bytes") else str(value)

    terminal.facts({n.removesuffix("_bytes").replace("_", " ").capitalize(): text(n, v) for n, v in state.items()})
    for name, model in state["models"].items():
        terminal.heading(f"{name}, with {size_text(model['constant_bytes'])} of weights")
        sides = (("Input", model["inputs"]), ("Output", model["outputs"]))
        terminal.table(["", "", ""], ([side, *port] for side, ports in sides for port in ports.items()))
