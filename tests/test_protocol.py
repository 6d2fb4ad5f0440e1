"""The plain calls, as a client made from the protos alone would use them."""

import os

import grpc
import numpy as np
import onnx
import pytest

from graphkiln.v1 import graph_pb2 as graph
from graphkiln.v1 import service_pb2 as service
from support import assert_close, onnx_model

F32 = graph.DATA_TYPE_F32
WEIGHTS = np.arange(600, dtype=np.float32)


@pytest.fixture(scope="module")
def call(address):
    def invoke(name, *requests):
        method = service.DESCRIPTOR.services_by_name["GraphService"].methods_by_name[name]
        shape = "_".join(
            "stream" if streams else "unary" for streams in (method.client_streaming, method.server_streaming)
        )
        parse = getattr(service, method.output_type.name).FromString
        stub = getattr(channel, shape)(f"/graphkiln.v1.GraphService/{name}", lambda m: m.SerializeToString(), parse)
        reply = stub(iter(requests) if method.client_streaming else requests[0], timeout=60)
        return list(reply) if method.server_streaming else reply

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield invoke


def addition(**constant):
    shape = graph.Shape(dims=[graph.Dim(size=600)])
    ports = [graph.LogicalTensor(id=number, data_type=F32, shape=shape) for number in range(3)]
    op = graph.Op(op_kind=graph.OP_KIND_ADD, inputs=ports[:2], outputs=ports[2:])
    return graph.Graph(ops=[op], constants=[graph.Tensor(id=1, data_type=F32, dims=[600], **constant)])


@pytest.fixture(scope="module")
def executable_id(call):
    return call("Compile", service.CompileRequest(graph=addition(data=WEIGHTS.tobytes()))).compiled.id


def upload(*chunks, dims=(600,)):
    first = service.UploadRequest(tensor=graph.Tensor(data_type=F32, dims=dims))
    return [first, *(service.UploadRequest(chunk=chunk) for chunk in chunks)]


def test_every_operation_is_a_plain_call_and_needs_no_hash(call, executable_id):
    handle = call("Upload", *upload(WEIGHTS[:7].tobytes(), WEIGHTS[7:].tobytes())).tensor.handle
    assert len(call("Partition", service.PartitionRequest(graph=addition())).partitions) == 1
    assert call("Compile", service.CompileRequest(graph=addition(handle=handle))).compiled.id == executable_id
    assert list(call("Query", service.QueryRequest(executable_id=executable_id)).compiled.outputs[0].strides) == [1]

    request = service.ExecuteRequest(executable_id=executable_id, inputs=[graph.Tensor(handle=handle)], keep=[2])
    [result] = call("Execute", request).outputs
    [reply] = call("Download", service.DownloadRequest(handle=result.handle))
    assert reply.chunk == (2 * WEIGHTS).tobytes()

    call("Free", service.FreeRequest(handles=[handle, result.handle]))
    assert refusal(call, "Download", service.DownloadRequest(handle=handle))[:2] == ("NOT_FOUND", "TENSOR_LOST")


def refusal(call, name, *requests):
    with pytest.raises(grpc.RpcError) as caught:
        call(name, *requests)
    return caught.value.code().name, dict(caught.value.trailing_metadata())["graphkiln-reason"], caught.value.details()


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        (upload(b"1234"), "takes 2400 bytes, but 4 came"),
        (upload(bytes(2401)), "but 2401 came"),
        (upload(dims=[-1]), "not the shape of an array"),
        (upload(dims=[1 << 62, 1 << 62]), "not the shape of an array"),
        ([], "must describe the tensor"),
    ],
)
def test_a_bad_upload_leaves_nothing(call, requests, message):
    before = call("Describe", service.DescribeRequest()).resident_tensors
    code, reason, details = refusal(call, "Upload", *requests)
    assert (code, reason) == ("INVALID_ARGUMENT", "INVALID_ARGUMENTS")
    assert message in details
    assert call("Describe", service.DescribeRequest()).resident_tensors == before


def test_a_payload_must_match_its_shape(call, executable_id):
    short = graph.Tensor(data_type=F32, dims=[600], data=b"1234")
    details = refusal(call, "Execute", service.ExecuteRequest(executable_id=executable_id, inputs=[short]))[2]
    assert details == "tensor 0: f32[600] takes 2400 bytes, but 4 came"


@pytest.mark.parametrize("name", ["0" * 64, "../../x", ""])
def test_an_unknown_executable_is_not_found(call, name):
    assert refusal(call, "Execute", service.ExecuteRequest(executable_id=name))[0] == "NOT_FOUND"


def test_a_long_error_keeps_its_status(call):
    ops = [graph.Op(id=number, operator=graph.Operator(name=f"é{number}" * 20)) for number in range(500)]
    assert refusal(call, "Compile", service.CompileRequest(graph=graph.Graph(ops=ops)))[0] == "UNIMPLEMENTED"


def test_a_session_answers_everything_before_it_ends_and_keeps_out_other_tensors(call, executable_id):
    foreign = call("Upload", *upload(WEIGHTS.tobytes())).tensor.handle
    replies = call(
        "Session",
        service.SessionRequest(id=1, query=service.QueryRequest(executable_id=executable_id)),
        service.SessionRequest(id=2, download=service.DownloadRequest(handle=foreign)),
    )
    by_id = {reply.id: reply for reply in replies}
    assert (by_id[1].query.compiled.id, by_id[2].error.reason) == (executable_id, "TENSOR_LOST")


def test_an_onnx_file_compiles_from_its_bytes(call, random):
    # The second call breaks an assumption, so a variant must find the weights again.
    source = onnx_model("(float[] x) => (y) { y = MatMul(x, w) }", w=(weights := random(100, 30)))
    compiled = call("Compile", service.CompileRequest(onnx_model=source.SerializeToString())).compiled
    assert [port.name for port in (*compiled.inputs, *compiled.outputs)] == ["x", "y"]
    for x in (random(2, 100), random(100)):
        tensor = graph.Tensor(id=compiled.inputs[0].id, data_type=F32, dims=x.shape, data=x.tobytes())
        [y] = call("Execute", service.ExecuteRequest(executable_id=compiled.id, inputs=[tensor])).outputs
        assert_close(np.frombuffer(y.data, "<f4").reshape(y.dims), x.astype(float) @ weights, 100)


@pytest.mark.parametrize("location", ["{folder}/weights", "weights", "../weights"])
def test_an_onnx_file_cannot_make_the_server_open_a_path(call, tmp_path, location):
    os.mkfifo(tmp_path / "weights")  # Opening it would never return.
    source = onnx_model("() => (y) { y = Neg(w) }", w=WEIGHTS)
    onnx.external_data_helper.set_external_data(source.graph.initializer[0], location.format(folder=tmp_path))
    source.graph.initializer[0].ClearField("raw_data")
    code, reason, message = refusal(call, "Compile", service.CompileRequest(onnx_model=source.SerializeToString()))
    assert (code, reason) == ("INVALID_ARGUMENT", "INVALID_FILE")
    assert "weights inside" in message


def test_a_small_onnx_file_cannot_expand_to_fill_the_server(call):
    source = onnx_model("() => (y) { y = Neg(w) }")
    values, indices = onnx.numpy_helper.from_array(WEIGHTS[:1], "w"), onnx.numpy_helper.from_array(np.int64([0]))
    source.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [1 << 28]))
    request = service.CompileRequest(onnx_model=source.SerializeToString())
    assert refusal(call, "Compile", request)[:2] == ("RESOURCE_EXHAUSTED", "OVERLOADED")


def test_what_is_not_an_onnx_file_is_refused(call):
    floats = call("Upload", *upload(WEIGHTS.tobytes())).tensor.handle
    for request, message in [
        (service.CompileRequest(onnx_model=b""), "not a whole ONNX model"),
        (service.CompileRequest(onnx_model=b"/etc/hostname"), "not an ONNX model"),
        (service.CompileRequest(onnx_handle=floats), "must be uploaded as u8"),
        (service.CompileRequest(onnx_model=b"", graph=addition()), "may only choose"),
    ]:
        assert message in refusal(call, "Compile", request)[2]
    call("Free", service.FreeRequest(handles=[floats]))


def test_bytes_come_and_go_with_any_strides(call):
    shape, memory = graph.Shape(dims=[graph.Dim(size=2), graph.Dim(size=3)]), -np.arange(16, dtype=np.float32)
    src, dst = (
        graph.LogicalTensor(id=number, data_type=F32, shape=shape, layout_type="LAYOUT_TYPE_STRIDED", strides=strides)
        for number, strides in enumerate([[3, 1], [1, 3]])
    )
    absolute = graph.Graph(ops=[graph.Op(op_kind=graph.OP_KIND_ABS, inputs=[src], outputs=[dst])])
    compiled = call("Compile", service.CompileRequest(graph=absolute)).compiled

    def strided(strides, count=0):
        return graph.Tensor(data_type=F32, dims=[2, 3], strides=strides, data=memory[:count].tobytes())

    def execution(given, **options):
        return service.ExecuteRequest(executable_id=compiled.id, inputs=[given], **options)

    def numbers(data):
        return np.frombuffer(data, np.float32).tolist()

    for strides, count, expected in [
        ([8, 2], 16, [0, 2, 4, 8, 10, 12]),
        ([1, 2], 6, [0, 2, 4, 1, 3, 5]),
        ([0, 1], 3, [0, 1, 2] * 2),
    ]:
        assert numbers(call("Execute", execution(strided(strides, count))).outputs[0].data) == expected
    [result] = call("Execute", execution(strided([3, 1], 6), strided=True)).outputs
    assert (result.strides, numbers(result.data)) == ([1, 3], [0, 3, 0, 1, 4, 0, 2, 5, 0])

    handle = call("Upload", service.UploadRequest(tensor=strided([8, 2]), chunk=memory.tobytes())).tensor.handle
    [reply] = call("Download", service.DownloadRequest(handle=handle, strides=[4, 1]))
    assert numbers(reply.chunk) == [0, -2, -4, 0, -8, -10, -12, 0]
    for strides in ([1, 1], [3], [-3, 1]):
        assert (
            refusal(call, "Download", service.DownloadRequest(handle=handle, strides=strides))[0] == "INVALID_ARGUMENT"
        )
    for wrong in (strided([8, 2], 13), strided([1 << 62, 1], 6), strided([1], 6), strided([-1, 1], 6)):
        assert refusal(call, "Execute", execution(wrong))[0] == "INVALID_ARGUMENT"
    call("Free", service.FreeRequest(handles=[handle]))
