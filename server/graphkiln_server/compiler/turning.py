"""Turning a product round where it would otherwise stand between two transposes.

A pointwise convolution whose input and output are both channels-first is the weights times the
image. Its pixels are then the columns, and both tensors are used as they lie.
"""

from __future__ import annotations

import dataclasses
import itertools

from graphkiln_kernels.ir import access, scalars, sizes, tensors
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import Load
from graphkiln_kernels.ir.sizes import Index
from graphkiln_kernels.ir.tensors import Contraction, Map, Tensor

from .methods import PLAIN, typical_steps

# The cycles to transpose a vector on its way through memory.
TRANSPOSE_CYCLES = 24
# Turned, it packs its image on each call, and cannot take the methods that need constant weights.
TURNED_SLOWDOWN = 1.1


def turn_products(program: Program, lanes: int) -> Program:
    def has_one_reader(tensor: Tensor) -> bool:
        return len(program.users[tensor]) == 1 and tensor not in program.outputs.values()

    def rule(original: Tensor, tensor: Tensor) -> Tensor:
        if type(tensor) is not Map or not isinstance(read := tensor.body, Load):
            return tensor
        if not isinstance(product := read.tensor, Contraction) or not has_one_reader(original.operands[0]):
            return tensor
        # The result's innermost axes, where those are rows of the product.
        axes = {
            place: index for place, index in zip(read.position, product.indices, strict=True) if index in product.rows
        }
        inner = [tensor.indices[axis] for axis in tensor.order if tensor.shape[axis] != 1]
        pixel = list(itertools.takewhile(axes.__contains__, reversed(inner)))[::-1]
        if not pixel or (turned := _turned(product, [axes[index] for index in pixel], lanes)) is None:
            return tensor
        places = dict(zip(product.indices, read.position, strict=True))
        # The copy may crop the result, so its own extents say nothing of where a pixel lies.
        number = sizes.flatten(tuple(pixel), tuple(axes[index].extent for index in pixel))
        return dataclasses.replace(tensor, body=Load(turned, (*(places[i] for i in turned.indices[:-1]), number)))

    return program.rewritten(rule)


def _turned(product: Contraction, spatial: list[Index], lanes: int) -> Contraction | None:
    depth, copy = [index for index in product.depth if index.extent != 1], scalars.unwidened(product.left)
    if (
        len(depth) != 1
        or not isinstance(copy, Load)
        or type(copy.tensor) is not Map
        or not _pays(product, spatial, lanes)
    ):
        return None
    image = copy.tensor.body_at(copy.position)
    steps = {access.stride(load, depth[0]) for load in scalars.loads(image) if spatial[-1] in load.free}
    if scalars.reduces(image) or not steps or 1 in steps:
        return None

    def stored(indices: list[Index], value: scalars.Scalar) -> Load:
        return Load(tensors.map_over(indices, value, origins=product.origins), tensors.positions(indices))

    outer, (pixel, values) = [i for i in product.indices[:-1] if i not in spatial], access.join(spatial)
    if any(access.stride(load, pixel) not in (0, 1) for load in scalars.loads(scalars.substitute(image, values))):
        image = stored([*(index for index in outer if index in image.free), *depth, *spatial], image)
    indices = (*outer, product.column, pixel)
    weights = scalars.unwidened(product.right)
    return dataclasses.replace(
        product,
        shape=tuple(index.extent for index in indices),
        layout=None,
        indices=indices,
        left=scalars.cast(stored([*product.batch, product.column, *depth], weights), product.right.dtype),
        right=scalars.cast(scalars.substitute(image, values), product.left.dtype),
        epilogue=scalars.substitute(product.epilogue, values),
    )


def _pays(product: Contraction, spatial: list[Index], lanes: int) -> bool:
    """The last vector of pixels is partly empty, which must cost less than the transposes do."""
    pixels, depth, columns = map(typical_steps, (spatial, product.depth, [product.column]))
    each = PLAIN.products * product.left.dtype.itemsize / scalars.F32.itemsize * depth
    as_it_is = pixels * (-(-columns // lanes) * (each + TRANSPOSE_CYCLES) + depth / lanes * TRANSPOSE_CYCLES)
    return -(-pixels // lanes) * columns * each * TURNED_SLOWDOWN < as_it_is
