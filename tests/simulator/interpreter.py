"""Triton's interpreter, on plain addresses. It is repaired where it would differ from the hardware, or be slow."""

import dataclasses
import functools
import math
import os

import ml_dtypes
import numpy as np

# Triton looks at this as it defines its own functions. The compile workers must not inherit it.
os.environ["TRITON_INTERPRET"] = "1"
import triton
import triton.language as tl
from triton.language.extra.cuda import libdevice
from triton.runtime import interpreter

from graphkiln_kernels.cuda import cubins, functions

del os.environ["TRITON_INTERPRET"]
triton.knobs.propagate_env = False
triton.knobs.runtime.interpret = True

Handle, BUILDER = interpreter.TensorHandle, interpreter.interpreter_builder
LIBDEVICE = {
    **{name: getattr(np, name) for name in "exp log expm1 log1p tanh sin cos tan sinh cosh fmod rint pow".split()},  # noqa: SIM905
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
}
COMBINERS = {
    functions.add: np.add,
    functions.multiply: np.multiply,
    functions.maximum: np.maximum,
    functions.minimum: np.minimum,
    functions.both: np.bitwise_and,
    functions.either: np.bitwise_or,
    tl.standard._sum_combine: np.add,
    tl.standard._elementwise_max: np.fmax,
    tl.standard._elementwise_min: np.fmin,
}


def repair(check_addresses):
    """`check_addresses` sees the first and the last byte of each access."""
    plain_dtype = interpreter._get_np_dtype

    @functools.cache
    def scalar_dtype(kind):
        return np.dtype(ml_dtypes.bfloat16) if kind == tl.bfloat16 else plain_dtype(kind)

    def numpy_dtype(kind):
        return np.dtype(np.uint64) if kind.scalar.is_ptr() else scalar_dtype(kind.scalar)

    def checked(access, mask_place):
        def call(pointers, *rest):
            if (active := pointers.data[rest[mask_place].data.astype(bool)]).size:
                size = numpy_dtype(pointers.get_element_ty()).itemsize
                check_addresses(int(active.min()), int(active.max()) + size - 1)
            return access(pointers, *rest)

        return call

    def binary(left, right, function):
        result = function(left.data, right.data)
        return Handle(result, tl.int1 if result.dtype == bool else left.dtype.scalar)

    def dot(left, right, total, precision, _):
        operands = [x.data.astype(total.data.dtype) for x in (left, right)]
        if left.data.dtype == np.float32 and precision.name == "TF32":
            operands = [(x.view(np.int32) & -(1 << 13)).view(np.float32) for x in operands]
        return Handle(np.matmul(*operands) + total.data, total.dtype.scalar)

    def in_f64(function, *operands):
        return function(*(x.data.astype(np.float64) for x in operands)).astype(operands[0].data.dtype)

    def from_libdevice(function, *operands):
        operands = tl.broadcast(*operands) if len(operands) > 1 else operands
        return tl.tensor(Handle(in_f64(function, *(x.handle for x in operands)), operands[0].dtype), operands[0].type)

    def reduce(self, inputs):
        data = inputs[0].handle.data
        return self.to_tensor(
            COMBINERS[self.combine_fn].reduce(data, self.axis, data.dtype, keepdims=self.keep_dims), inputs[0].dtype
        )

    def scan(self, inputs):
        data = inputs[0].handle.data
        return self.to_tensor(COMBINERS[self.combine_fn].accumulate(data, self.axis, data.dtype), inputs[0].dtype)

    interpreter._get_np_dtype = numpy_dtype
    interpreter.ReduceOps.apply_impl, interpreter.ScanOps.apply_impl = reduce, scan
    BUILDER.options = dataclasses.replace(BUILDER.options, sanitize_overflow=False)
    BUILDER.codegen_fns["min_dot_size"] = lambda left, _: (1, 1, 32 if left.scalar.primitive_bitwidth == 8 else 16)
    BUILDER.binary_op, BUILDER.create_dot = binary, dot
    BUILDER.cast_impl = lambda x, kind: Handle(x.data.astype(numpy_dtype(kind)), kind.scalar)
    BUILDER.create_fma = lambda *xs: Handle(in_f64(lambda x, y, z: x * y + z, *xs), xs[0].dtype.scalar)
    BUILDER.create_maxnumf, BUILDER.create_minnumf = (functools.partial(binary, function=f) for f in (np.fmax, np.fmin))
    BUILDER.create_masked_load = checked(BUILDER.create_masked_load, 0)
    BUILDER.create_masked_store = checked(BUILDER.create_masked_store, 1)
    for name, function in LIBDEVICE.items():
        setattr(libdevice, name, functools.partial(from_libdevice, function))

    # Triton patches its language anew for each call of a function. Here it is never unpatched.
    for function in (functions.add, tl.standard.sum):
        interpreter._patch_lang(function.fn)
    tl.tensor.__index__ = lambda tensor: tensor.handle.data.item()
    interpreter.InterpretedFunction.__call__ = lambda self, *arguments, **named: self.rewrite()(*arguments, **named)


def run(text, signature, words, programs):
    kernel, arguments = _defined(text), []
    for code, word in zip(signature.values(), words, strict=True):
        kind = tl.str_to_ty(code, None)
        arguments.append(tl.tensor(Handle(np.array([word]).astype(interpreter._get_np_dtype(kind)), kind), kind))
    BUILDER.set_grid_dim(programs, 1, 1)
    with np.errstate(all="ignore"):
        for program in reversed(range(programs)):
            BUILDER.set_grid_idx(program, 0, 0)
            kernel(*arguments)


_defined = functools.cache(cubins.define)
