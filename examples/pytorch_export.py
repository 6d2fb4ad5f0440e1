"""Export a PyTorch module with dynamic shapes, compile it once on a server, and run it at several sizes.

    pip install torch onnxscript
    python examples/pytorch_export.py localhost:50051

With no address, it starts a private server.
"""

import sys

import torch

import graphkiln as gk


class Block(torch.nn.Module):
    def __init__(self, width=64, heads=4):
        super().__init__()
        self.heads, self.norm = heads, torch.nn.LayerNorm(width)
        self.spread, self.gather = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)

    def forward(self, x):
        query, key, value = self.spread(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return x + self.gather(mixed.transpose(1, 2).flatten(2))


module = Block().eval().requires_grad_(False)
exported = torch.onnx.export(
    module,
    (torch.randn(2, 8, 64),),  # PyTorch takes a size of 1 here as fixed.
    dynamic_shapes={"x": {0: "batch", 1: "sequence"}},
    output_names=["y"],
    verbose=False,
)

with gk.connect(*sys.argv[1:2]) as client:
    model = client.compile(gk.load(exported.model_proto))
    print(model)
    for batch, sequence in [(1, 1), (3, 50), (8, 200)]:
        x = torch.randn(batch, sequence, 64)
        y = torch.from_numpy(model.run({"x": x})["y"])  # Tensors go in as they are.
        torch.testing.assert_close(y, module(x))
        print(f"{batch} x {sequence}: within {(y - module(x)).abs().max():.1e} of PyTorch")
