"""The GPU's kernels as machine code. Triton compiles them with no GPU, and their PTX shows what they will do."""

import re

import ml_dtypes
import numpy as np
import pytest

import graphkiln as gk
from gpu_cases import model_of
from graphkiln import ops, wire
from graphkiln.ops import onnx
from graphkiln_kernels.cuda.cubins import compile_variant
from graphkiln_kernels.cuda.emit import read_variants
from graphkiln_kernels.cuda.target import Target
from graphkiln_server.compiler.cuda import CudaBackend
from graphkiln_server.compiler.job import Bound, Request
from graphkiln_server.compiler.pipeline import compile_request
from support import load_model

A100, H100 = Target(80, 108, 166_912), Target(90, 132, 232_448)
BF16 = ml_dtypes.bfloat16


def variants_of(graph, target):
    """Those of each kernel that a call runs."""
    constants = {n: Bound.of(gk.DataType.of(x.dtype), x.shape, x.tobytes()) for n, x in graph.constants.items()}
    request = Request(wire.decode_graph(wire.encode_graph(graph)), constants, {})
    compiled = compile_request(request, CudaBackend(target, ""))
    return {step.kernel: read_variants(compiled.sources[step.kernel]) for step in compiled.plan.main.steps}


def ptx_of(graph, target):
    """For the likeliest variant of each kernel."""
    found = []
    for variant, *_ in variants_of(graph, target).values():
        compiled = compile_variant(variant, target)
        assert compiled.asm["cubin"].startswith(b"\x7fELF")
        ptx = compiled.asm["ptx"]
        assert f".target sm_{target.capability}" in ptx
        # As the launcher passes them: all of 64 bits, with two of Triton's own at the end.
        assert re.findall(r"\.param \.(\w+) .*kernel_param_", ptx) == ["u64"] * (len(variant.signature) + 2)
        found.append(ptx)
    return found


def noise(*shape, dtype=BF16):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def convolutional_network():
    x = onnx.conv(ops.input("image", BF16, ["batch", 3, 32, 32]), noise(64, 3, 3, 3), noise(64), pads=[1] * 4)
    x = onnx.max_pool(ops.relu(x), kernel_shape=[2, 2], strides=[2, 2])
    x = ops.relu(onnx.conv(x, noise(64, 64, 3, 3), noise(64), pads=[1] * 4) + x)
    return ops.graph(y=x.mean((2, 3)) @ noise(64, 10))


def transformer():
    x = onnx.gather(noise(100, 128), ops.input("ids", "s64", ["batch", "tokens"]))
    heads = onnx.reshape(x @ noise(128, 128), [0, 0, 2, 64]).transpose(0, 2, 1, 3)
    mixed = onnx.reshape((ops.softmax(heads @ heads.mT * 0.125) @ heads).transpose(0, 2, 1, 3), [0, 0, 128])
    return ops.graph(y=onnx.gelu(onnx.layer_normalization(x + mixed, noise(128)) @ noise(128, 64)))


@pytest.mark.parametrize(("target", "instruction"), [(A100, "mma.sync"), (H100, "wgmma")], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize(("network", "pipelined"), [(convolutional_network, 1), (transformer, 3)])
def test_a_network_compiles_to_pipelined_tensor_core_kernels(network, pipelined, target, instruction):
    """That is, every product but those of three channels or of one step."""
    assert sum(instruction in ptx and "cp.async" in ptx for ptx in ptx_of(network(), target)) == pipelined


@pytest.mark.parametrize("case", ["pointwise", "rows of any length", "prefix", "sort", "scatter"])
def test_the_other_templates_compile(case):
    assert ptx_of(load_model(model_of(case)), H100)


@pytest.mark.parametrize(
    ("dtype", "mode", "instruction"),
    [
        ("bf16", "strict", r"wgmma\S*\.f32\.bf16\.bf16"),
        ("f32", "tf32", r"wgmma\S*\.f32\.tf32\.tf32"),
        ("s8", "strict", r"wgmma\S*\.s32\.s8\.s8"),
        ("f32", "strict", r"fma\.rn\.f32"),
    ],
)
def test_a_matmul_has_asynchronous_copies_and_the_arithmetic_of_its_type(dtype, mode, instruction):
    x = ops.input("x", dtype, ["rows", 512])
    graph = ops.graph(
        y=(onnx.matmul_integer if dtype == "s8" else onnx.matmul)(x, noise(512, 256, dtype=gk.DataType(dtype).numpy))
    )
    graph.set_fpmath_mode(mode)
    [ptx] = ptx_of(graph, H100)
    assert re.search(instruction, ptx) and "cp.async.cg" in ptx
    assert ("mma" in ptx) == ("mma" in instruction)


@pytest.mark.parametrize(
    "attend",
    [lambda x: onnx.attention(x, x, x, is_causal=1), lambda x: ops.softmax(x * 0.3 @ (x * 0.3).mT) @ x],
    ids=["one op", "several"],
)
def test_both_products_of_bf16_attention_are_in_bf16(attend):
    graph = ops.graph(y=attend(ops.input("x", BF16, [1, 2, "tokens", 64])))
    [[variant, *_]] = (found for name, found in variants_of(graph, H100).items() if name.startswith("attention"))
    assert variant.text.count("tl.dot(") == 2 and "input_precision" not in variant.text


def test_functions_keep_denormals():
    x = ops.input("x", "f32", [64])
    [ptx] = ptx_of(ops.graph(y=onnx.floor(x) + onnx.log(x) / onnx.sqrt(x)), H100)
    assert "div.rn.f32" in ptx and ".ftz" not in ptx


def test_a_norm_loads_its_row_once_in_whole_vectors():
    [ptx] = ptx_of(ops.graph(y=onnx.layer_normalization(ops.input("x", BF16, [512, 768]), noise(768))), H100)
    assert re.findall(r"(?:ld|st)\.global\.(\w+)", ptx) == ["v4"] * 3
