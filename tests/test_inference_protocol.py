"""The Open Inference Protocol (KServe v2), and reflection, as clients that know nothing of graphkiln use them."""

import queue

import grpc
import numpy as np
import onnx
import pytest
from google.protobuf import descriptor_pool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from edge_support import WEIGHTS, X, channel_to, save_layer
from graphkiln_server.service.kserve import messages
from loads import OPTIONS, watched
from support import assert_close, eventually, onnx_model, serving

SERVICE = "inference.GRPCInferenceService"


@pytest.fixture(scope="module")
def channel(tmp_path_factory):
    save_layer((folder := tmp_path_factory.mktemp("models")) / "layer/3/model.onnx")
    text = "(int8[n] a) => (twice, minus) { twice = Add(a, a) minus = Neg(a) }"
    onnx.save(onnx_model(text), folder / "sum.onnx")
    with serving(folder) as (address, _), channel_to(address) as channel:
        yield channel


@pytest.fixture(scope="module")
def call(channel):
    """It learns the messages by reflection."""
    service = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel)).FindServiceByName(SERVICE)

    def invoke(name, /, *stream, **fields):
        method = service.methods_by_name[name]
        request, response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        shape = channel.stream_stream if stream else channel.unary_unary
        stub = shape(f"/{SERVICE}/{name}", request.SerializeToString, response.FromString)
        return stub((request(**fields) for fields in stream) if stream else request(**fields), timeout=60)

    return invoke


def layer(x=X, **changes):
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape} | changes
    return {"model_name": "layer", "inputs": [tensor], "raw_input_contents": [x.tobytes()]}


def test_reflection_lists_every_service(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {SERVICE, "graphkiln.v1.GraphService", "grpc.health.v1.Health"} <= set(database.get_services())
    for name in database.get_services():
        assert (
            descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel)).FindServiceByName(name).methods
        )


def test_the_bytes_are_those_of_tritonclient(channel):
    """Both messages were serialised by tritonclient 2.76."""
    request = bytes.fromhex(
        "0a0373756d1201311a01372a1b0a01611204494e54381a01022a0d120b01feffffffffffffffff0132070a057477696365"
    )
    response = bytes.fromhex("0a0373756d1201311a01372a100a0574776963651204494e54381a0102320202fc")
    assert channel.unary_unary(f"/{SERVICE}/ModelInfer")(request, timeout=60) == response


def test_models_are_described(call):
    assert call("ServerLive").live
    assert call("ServerReady").ready
    assert call("ServerMetadata").name == "graphkiln"
    asked = [("layer", ""), ("layer", "3"), ("layer", "1"), ("other", "")]
    assert [call("ModelReady", name=name, version=version).ready for name, version in asked] == [1, 1, 0, 0]
    metadata, config = call("ModelMetadata", name="layer"), call("ModelConfig", name="layer").config
    ports = [(port.name, port.datatype, port.shape) for port in (*metadata.inputs, *metadata.outputs)]
    assert (metadata.versions, ports) == (["3"], [("x", "FP32", [-1, 64]), ("y", "FP32", [-1, 48])])
    assert [(port.name, port.data_type, port.dims) for port in config.output] == [("y", 11, [-1, 48])]
    assert [(model.name, model.version) for model in call("RepositoryIndex").models] == [("layer", "3"), ("sum", "1")]


@pytest.mark.parametrize("rows", [0, 3, 6000])
def test_an_inference_is_right(call, random, rows):
    reply = call("ModelInfer", **layer(x := random(rows, 64)))
    result = np.frombuffer(reply.raw_output_contents[0], np.float32).reshape(reply.outputs[0].shape)
    assert_close(result, x.astype(np.float64) @ WEIGHTS, terms=64)


def test_a_stream_goes_on_after_a_failure(call):
    first, second = call("ModelStreamInfer", layer(name="z") | {"id": "1"}, layer() | {"id": "2"})
    assert (first.infer_response.id, first.error_message) == ("1", "there is no input 'z'; the inputs are ['x']")
    assert (second.infer_response.id, second.error_message, second.infer_response.outputs[0].shape) == (
        "2",
        "",
        [3, 48],
    )


def test_a_stream_whose_replies_go_unread_is_closed_and_an_idle_one_is_not(tmp_path, random):
    request = messages.SERVICE.methods_by_name["ModelInfer"].input_type
    small, large = (GetMessageClass(request)(**layer(x)).SerializeToString() for x in (X, random(50_000, 64)))
    with (
        watched(save_layer(tmp_path / "layer.onnx"), "--max-stall-seconds", 2) as server,
        grpc.insecure_channel(server.address, [*OPTIONS, ("grpc.http2.bdp_probe", 0)]) as channel,
    ):
        stream, requests = channel.stream_stream(f"/{SERVICE}/ModelStreamInfer"), queue.SimpleQueue()
        idle = stream(iter(requests.get, None), timeout=120)
        requests.put(small)
        first = next(idle)
        stalled = stream(iter([large]), timeout=120)
        eventually(lambda: server.metric("sessions") == 2)
        eventually(lambda: server.metric("sessions") == 1, 60)
        with pytest.raises(grpc.RpcError):
            list(stalled)
        requests.put(small)
        requests.put(None)
        assert list(idle) == [first]


def listed(datatype, **contents):
    return {"model_name": "sum", "inputs": [{"name": "a", "datatype": datatype, "shape": [1], "contents": contents}]}


REGION = {"shared_memory_region": {"string_param": "region"}}
REFUSALS = [
    (layer() | {"model_name": "../layer"}, "NOT_FOUND", "it has ['layer', 'sum']"),
    (layer() | {"model_version": "1"}, "NOT_FOUND", "at version 3"),
    (layer() | {"outputs": [{"name": "z"}]}, "INVALID_ARGUMENT", "there is no output 'z'"),
    (layer() | {"raw_input_contents": [b"", b""]}, "INVALID_ARGUMENT", "1 inputs, but 2"),
    ({"model_name": "layer"}, "INVALID_ARGUMENT", "'x'"),
    (layer(shape=[4, 64]), "INVALID_ARGUMENT", "takes 1024 bytes, but 768 came"),
    (layer(shape=[-3, -64]), "INVALID_ARGUMENT", "not the shape of an array"),
    (layer(shape=[6, 32]), "INVALID_ARGUMENT", "[6, 32]"),
    (layer(datatype="INT32"), "INVALID_ARGUMENT", "s32"),
    (layer(datatype="BYTES"), "INVALID_ARGUMENT", "not one of BOOL"),
    (layer(contents={"fp32_contents": [1]}), "INVALID_ARGUMENT", "has both"),
    (layer(parameters=REGION), "UNIMPLEMENTED", "shared_memory_region"),
    (layer() | {"outputs": [{"name": "y", "parameters": REGION}]}, "UNIMPLEMENTED", "shared_memory_region"),
    (listed("INT8", int_contents=[300]), "INVALID_ARGUMENT", "300"),
    (listed("FP16"), "INVALID_ARGUMENT", "only come in raw_input_contents"),
]


@pytest.mark.parametrize(("fields", "code", "message"), REFUSALS, ids=[message for *_, message in REFUSALS])
def test_a_bad_request_is_refused(call, fields, code, message):
    with pytest.raises(grpc.RpcError) as caught:
        call("ModelInfer", **fields)
    assert caught.value.code().name == code
    assert message in caught.value.details()


@pytest.mark.parametrize("method", [f"{SERVICE}/ModelInfer", "graphkiln.v1.GraphService/Session"])
def test_bytes_that_are_no_message_are_the_clients_fault(channel, method):
    with pytest.raises(grpc.RpcError) as caught:
        list(channel.stream_stream(f"/{method}")(iter([b"\xff\xff\xff"]), timeout=60))
    assert caught.value.code().name == "INVALID_ARGUMENT"
