"""Run a graph's partitions around a Wildcard that the caller computes, as a framework would.

Tensors between compiled partitions stay on the server, in whatever layout the compiler likes.
"""

from dataclasses import replace

import numpy as np

import graphkiln as gk

random = np.random.default_rng(0)
data = {0: random.standard_normal((2, 8, 6, 6), np.float32), 1: random.standard_normal((16, 8, 1, 1), np.float32)}

src, weights = (gk.LogicalTensor(number, "f32", array.shape) for number, array in data.items())
convolved, active, middle, centered, dst = (gk.LogicalTensor(number, "f32") for number in range(2, 7))
window = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [0, 0], "pads_end": [0, 0]}
formats = {"data_format": "NCX", "weights_format": "OIX"}

graph = gk.Graph()
graph.add_op(gk.Op(0, "Convolution", [src, weights], [convolved], attributes=window | formats))
graph.add_op(gk.Op(1, "Tanh", [convolved], [active]))
graph.add_op(gk.Op(2, "Wildcard", [active], [middle], name="median"))
graph.add_op(gk.Op(3, "Subtract", [active, middle], [centered]))
graph.add_op(gk.Op(4, "ReLU", [centered], [dst]))
graph.add_op(gk.Op(5, "End", [dst]))
graph.finalize()

# The framework's own ops, by id. An End needs no work.
OWN_OPS = {2: lambda x: [np.median(x, axis=1, keepdims=True)], 5: lambda _: []}


def fetched(value):
    return value.numpy() if isinstance(value, gk.RemoteTensor) else value


with gk.connect() as client:
    values, described = dict(data), {src.id: src, weights.id: weights}
    for part in client.partition(graph):
        if part.is_supported:
            inputs = [described[port.id] for port in part.input_ports]
            outputs = [replace(port, layout_type="any") for port in part.output_ports]
            executable = client.compile(part, inputs=inputs, outputs=outputs)
            values |= executable.run({port.id: values[port.id] for port in inputs}, keep=True)
            described |= {port.id: executable.query_logical_tensor(port.id) for port in outputs}
        else:
            results = OWN_OPS[part.op_ids[0]](*(fetched(values[port.id]) for port in part.input_ports))
            for port, array in zip(part.output_ports, results, strict=True):
                values[port.id], described[port.id] = array, replace(port, shape=array.shape)
        made = ", ".join(str(described[port.id]) for port in part.output_ports) or "nothing"
        print(f"ops {list(part.op_ids)} ran {'on the server' if part.is_supported else 'here'}, and made {made}")
    result = fetched(values[dst.id])

expected = np.tanh(np.einsum("nchw,oc->nohw", data[0], data[1][:, :, 0, 0]))
expected = np.maximum(expected - np.median(expected, axis=1, keepdims=True), 0)
print(f"within {abs(result - expected).max():.1e} of NumPy")
