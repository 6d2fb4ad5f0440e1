"""oneDNN's getting-started flow: describe ops, partition, compile each partition, query its outputs, and execute.

The network is twice a convolution, a bias and a ReLU, with the sizes of AlexNet's first layer.
"""

import itertools

import numpy as np

import graphkiln as gk

random, ids = np.random.default_rng(0), itertools.count()
graph, data = gk.Graph(), {}


def tensor(*shape, **options):
    """A logical tensor, and some data for it."""
    described = gk.LogicalTensor(next(ids), "f32", shape, **options)
    data[described.id] = random.standard_normal(shape, np.float32) / np.float32(10)
    return described


def add(kind, inputs, **attributes):
    output = gk.LogicalTensor(next(ids), "f32")  # Its shape is left for the compiler to infer.
    graph.add_op(gk.Op(len(graph.ops), kind, inputs, [output], attributes=attributes))
    return output


# 1. Describe the graph.
x = src = tensor(8, 3, 227, 227)
layers = []
for channels, side, stride in [(3, 11, 4), (96, 1, 1)]:
    weights, bias = tensor(96, channels, side, side, property_type="constant"), tensor(96, property_type="constant")
    window = {"strides": [stride] * 2, "pads_begin": [0, 0], "pads_end": [0, 0], "dilations": [1, 1]}
    x = add(gk.OpKind.Convolution, [x, weights], data_format="NCX", weights_format="OIX", **window)
    x = add(gk.OpKind.ReLU, [add(gk.OpKind.BiasAdd, [x, bias], data_format="NCX")])
    layers.append((data[weights.id], data[bias.id], stride))
graph.finalize()

with gk.connect() as client:  # It stands for both the engine and the stream.
    # 2. Partition it.
    for partition in client.partition(graph):
        assert partition.is_supported

        # 3. Compile. Constants that are given now are packed once.
        fixed = [port.id for port in partition.input_ports if port.property_type is gk.PropertyType.constant]
        compiled = client.compile(partition, constants={number: data[number] for number in fixed})

        # 4. Ask what the outputs turned out to be.
        outputs = [compiled.query_logical_tensor(port.id) for port in partition.output_ports]
        print(f"{len(partition.op_ids)} ops became {len(compiled.kernels)} kernels, which give {outputs[0]}")

        # 5. Execute.
        data |= compiled.run({number: data[number] for number in compiled.inputs})

expected = data[src.id].astype(np.float64)
for weights, bias, stride in layers:
    windows = np.lib.stride_tricks.sliding_window_view(expected, weights.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    expected = np.maximum(np.einsum("nchwij,ocij->nohw", windows, weights, optimize=True) + bias[:, None, None], 0)
print(f"The result is within {abs(data[x.id] - expected).max():.1e} of NumPy")
