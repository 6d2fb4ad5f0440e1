"""Turning a product round where it would otherwise stand between two transposes.

A convolution whose input and output are both channels-first is also the weights times the image.
Its pixels are then the columns, and both tensors are used as they lie. That also fills the vectors
where a group has few channels.
"""

from __future__ import annotations

import dataclasses
import itertools

from graphkiln_kernels.cpu.target import Target
from graphkiln_kernels.ir import access, scalars, sizes, tensors
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import Load
from graphkiln_kernels.ir.sizes import Index
from graphkiln_kernels.ir.tensors import Contraction, Map, Tensor

from .fold import constant_tensors, has_fixed_weights
from .methods import PLAIN, typical_steps
from .patches import best_patching

# The cycles to transpose a vector on its way through memory.
TRANSPOSE_CYCLES = 24
# Turned, it packs its image on each call, and cannot take the methods that need constant weights.
TURNED_SLOWDOWN = 1.1
# For each vector of pixels: to pack it for one tap, and to start on it at all.
PACK_CYCLES, START_CYCLES = 10, 75
# For each pixel of a product that is not turned: to visit a tap.
TAP_CYCLES = 3
FEW_OUTPUTS = 8
# For a vector of products, where each output reads the image for itself.
PLAIN_WINDOW_CYCLES = 3


def turn_products(program: Program, target: Target) -> Program:
    constants = constant_tensors(program)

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
        if _has_window(product):
            pixel = pixel[-1:]  # Under a window, only one line of the image is contiguous.
        spatial, fixed = [axes[index] for index in pixel], has_fixed_weights(original.operands[0], constants)
        if not pixel or not _pays(product, spatial, target, fixed=fixed) or not (turned := _turned(product, spatial)):
            return tensor
        places = dict(zip(product.indices, read.position, strict=True))
        # In the result's own order, so that it can be written straight there.
        outer = sorted(
            turned.indices[:-1], key=lambda i: max(map(inner.index, sizes.indices_in(places[i])), default=-1)
        )
        indices = (*outer, turned.column)
        turned = dataclasses.replace(turned, indices=indices, shape=tuple(index.extent for index in indices))
        # The copy may crop the result, so its own extents say nothing of where a pixel lies.
        number = sizes.flatten(tuple(pixel), tuple(index.extent for index in spatial))
        result = turned.as_map() if _is_plain_window(product) else turned
        return dataclasses.replace(tensor, body=Load(result, (*(places[index] for index in outer), number)))

    return program.rewritten(rule)


def _turned(product: Contraction, spatial: list[Index]) -> Contraction | None:
    depth = [index for index in product.depth if index.extent != 1]
    copy = next((load for load in scalars.loads(product.left) if load.free), None)
    if not depth or not copy or type(copy.tensor) is not Map:
        return None
    image = scalars.replace(product.left, {copy: copy.tensor.body_at(copy.position)})
    steps = {access.stride(load, depth[-1]) for load in scalars.loads(image) if spatial[-1] in load.free}
    if scalars.reduces(image) or not steps or (1 in steps and product.depth[-1].extent != 1):
        return None

    def stored(indices: list[Index], value: scalars.Scalar) -> scalars.Scalar:
        tensor = tensors.map_over(indices, scalars.unwidened(value), origins=product.origins)
        return scalars.cast(Load(tensor, tensor.position), value.dtype)

    outer, (pixel, values) = [i for i in product.indices[:-1] if i not in spatial], access.join(spatial)
    along = {access.stride(load, pixel) for load in scalars.loads(scalars.substitute(image, values))}
    if len(depth) > 1 and not along <= {0, 1, 2}:
        return None
    if len(depth) == 1 and not along <= {0, 1}:
        image = stored([*(index for index in outer if index in image.free), *depth, *spatial], image)
    indices = (*outer, product.column, pixel)
    return dataclasses.replace(
        product,
        shape=tuple(index.extent for index in indices),
        layout=None,
        indices=indices,
        left=stored([*product.batch, product.column, *depth], product.right),
        right=scalars.substitute(image, values),
        epilogue=scalars.substitute(product.epilogue, values),
    )


def _has_window(product: Contraction) -> bool:
    return any(index.extent != 1 for index in product.depth[:-1])


def _is_plain_window(product: Contraction) -> bool:
    """With few outputs to share a packed image, each had better read the image itself."""
    return _has_window(product) and product.left.dtype == scalars.F32 and typical_steps([product.column]) <= FEW_OUTPUTS


def _pays(product: Contraction, spatial: list[Index], target: Target, *, fixed: bool) -> bool:
    """The last vector of pixels is partly empty, which must cost less than the transposes do."""
    lanes = target.lanes
    pixels, depth, columns = map(typical_steps, (spatial, product.depth, [product.column]))
    channels, vectors = typical_steps(product.depth[-1:]), -(-columns // lanes)
    each, taps = PLAIN.products * product.left.dtype.itemsize / scalars.F32.itemsize * depth, depth // max(channels, 1)
    share = 1 / max(best_patching(product, target, fixed=fixed).speed, 1)
    transposes = (max(columns, lanes) + channels) / lanes * TRANSPOSE_CYCLES
    as_it_is = pixels * (vectors * each * share + transposes + (taps - 1) * TAP_CYCLES)
    packing = (depth - channels) * PACK_CYCLES + START_CYCLES
    turned = (
        columns * depth * PLAIN_WINDOW_CYCLES
        if _is_plain_window(product)
        else columns * each * TURNED_SLOWDOWN + packing
    )
    return -(-pixels // lanes) * turned < as_it_is
