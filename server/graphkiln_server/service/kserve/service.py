"""The protocol's methods."""

from __future__ import annotations

import dataclasses
import importlib.metadata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import grpc

from graphkiln import wire
from graphkiln.errors import Error, InvalidArguments, NotFound, Overloaded
from graphkiln.graph import LogicalTensor

from ...runtime.call import execute
from ...runtime.cancellation import Cancellation
from ...runtime.catalog import Model
from ...runtime.registry import Registry
from .. import methods
from ..failures import encode_error
from ..health import LIVENESS, Health
from ..journal import Entry, Journal
from ..operations import encode_executable
from ..transfers import unless_stalled
from . import tensors
from .messages import SERVICE, response

PLATFORM = "graphkiln"


class Inference:
    def __init__(self, registry: Registry, journal: Journal, health: Health) -> None:
        self._registry, self._journal, self._health = registry, journal, health

    def handler(self) -> grpc.GenericRpcHandler:
        behaviors = {
            "ServerLive": lambda _: response("ServerLive", live=self._health.is_serving(LIVENESS)),
            "ServerReady": lambda _: response("ServerReady", ready=self._health.is_serving()),
            "ServerMetadata": self._server_metadata,
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
            "ModelConfig": self._model_config,
            "RepositoryIndex": self._repository_index,
        }
        plain = {name: methods.plain(behavior) for name, behavior in behaviors.items()}
        handlers = methods.handlers(SERVICE, plain | {"ModelInfer": self._model_infer}, self._journal)
        handlers["ModelStreamInfer"] = grpc.stream_stream_rpc_method_handler(self._stream, None, methods.serialize)
        return grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)

    def _find(self, name: str, version: str) -> Model:
        model = self._registry.catalog.named(name)
        if version not in ("", model.version):
            raise NotFound(f"the model {name!r} is served at version {model.version}, not {version[:80]!r}")
        return model

    def _server_metadata(self, _: Any) -> Any:
        version = importlib.metadata.version("graphkiln")
        return response("ServerMetadata", name="graphkiln", version=version, extensions=["model_configuration"])

    def _model_ready(self, request: Any) -> Any:
        model = self._registry.catalog.models.get(request.name)
        return response("ModelReady", ready=model is not None and request.version in ("", model.version))

    def _model_metadata(self, request: Any) -> Any:
        model = self._find(request.name, request.version)
        inputs, outputs = (
            [{"name": name, "datatype": datatype, "shape": shape} for name, datatype, shape in side]
            for side in _ports(model)
        )
        fields = {"name": model.name, "versions": [model.version], "inputs": inputs, "outputs": outputs}
        return response("ModelMetadata", platform=PLATFORM, **fields)

    def _model_config(self, request: Any) -> Any:
        model = self._find(request.name, request.version)
        inputs, outputs = (
            [{"name": name, "data_type": f"TYPE_{datatype}", "dims": shape} for name, datatype, shape in side]
            for side in _ports(model)
        )
        return response(
            "ModelConfig", config={"name": model.name, "platform": PLATFORM, "input": inputs, "output": outputs}
        )

    def _repository_index(self, _: Any) -> Any:
        models = sorted(self._registry.catalog.models.items())
        index = [{"name": name, "version": model.version, "state": "READY"} for name, model in models]
        return response("RepositoryIndex", models=index)

    def _model_infer(self, request: Any, context: grpc.ServicerContext, entry: Entry) -> Any:
        return self._infer(request, methods.cancellation_of(context), entry)

    def _stream(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
        """One request at a time, in order."""
        opening, cancellation = methods.entry_for("ModelStreamInfer", context), Cancellation()
        parse = methods.parser(SERVICE.methods_by_name[opening.method])
        context.add_callback(lambda: cancellation.cancel(methods.gone(context)))  # Whichever is under way by then.
        for number, data in enumerate(requests):
            request, cancellation = None, Cancellation()
            try:
                with methods.recorded(self._journal, dataclasses.replace(opening, number=number), context) as entry:
                    result = {"infer_response": self._infer(request := parse(data), cancellation, entry)}
            except Error as error:
                result = {
                    "error_message": encode_error(error).message,
                    "infer_response": {"id": request and request.id},
                }
            yield from unless_stalled([response("ModelStreamInfer", **result)], self._registry, context.cancel)

    def _infer(self, request: Any, cancellation: Cancellation, entry: Entry) -> Any:
        if request.id:
            entry.caller, entry.number = request.id[: methods.LONGEST_REQUEST_ID], None
        model = self._find(request.model_name, request.model_version)
        entry.executable_id, signature = model.id, model.executable.code.signature
        assert signature is not None
        input_ids, output_ids = _ids(signature.inputs), _ids(signature.outputs)
        payloads = request.raw_input_contents or [None] * len(request.inputs)
        if len(payloads) != len(request.inputs):
            raise InvalidArguments(f"there are {len(request.inputs)} inputs, but {len(payloads)} raw_input_contents")
        inputs = {
            _port(input_ids, tensor.name, "input"): tensors.decode(tensor, raw)
            for tensor, raw in zip(request.inputs, payloads, strict=True)
        }
        if len(inputs) < len(request.inputs):
            raise InvalidArguments("an input is given twice")
        for tensor in request.outputs:
            tensors.check_parameters(tensor)
        wanted = {tensor.name: _port(output_ids, tensor.name, "output") for tensor in request.outputs} or output_ids

        outputs = execute(self._registry, model.executable, inputs, cancellation)

        if (count := sum(outputs[port].buffer.size for port in wanted.values())) > wire.MAX_MESSAGE_BYTES:
            raise Overloaded(
                f"the outputs take {count} bytes, and a message may have {wire.MAX_MESSAGE_BYTES}; "
                "send a smaller batch, or use graphkiln's own protocol"
            )
        reply = response("ModelInfer", model_name=model.name, model_version=model.version, id=request.id)
        for name, port in wanted.items():
            tensors.encode(name, outputs[port], reply)
        return reply


def _ids(ports: Iterable[LogicalTensor]) -> dict[str, int]:
    return {str(port.key): port.id for port in ports}


def _port(ids: Mapping[str, int], name: str, side: str) -> int:
    if name not in ids:
        raise InvalidArguments(f"there is no {side} {name[:80]!r}; the {side}s are {list(ids)}")
    return ids[name]


def _ports(model: Model) -> list[list[tuple[str, str, list[int]]]]:
    """The names, types and shapes of the inputs, and of the outputs. The protocol cannot say that a rank is unknown."""

    def describe(port: LogicalTensor) -> tuple[str, str, list[int]]:
        shape = [-1] if port.shape is None else [size if isinstance(size, int) else -1 for size in port.shape]
        return str(port.key), tensors.NAMES.get(port.dtype, "INVALID"), shape

    compiled = encode_executable(model.executable)
    return [[describe(wire.decode_logical(port)) for port in side] for side in (compiled.inputs, compiled.outputs)]
