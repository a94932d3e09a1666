"""SciPy's BLAS, callable from compiled kernels on parts of arrays.

Each routine takes one tuple of its Fortran arguments. An array stands for its first element's
address. Our matrices are row-major, so Fortran sees their transposes. Routines are linked by
name because numba cannot cache a kernel that holds a pointer.
"""

import ctypes
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

PLAIN, TRANSPOSED = ord("N"), ord("T")


def require_32_bit_integers(dasum_address: int) -> None:
    """Refuse a BLAS that reads integers as 64 bits wide: our calls would corrupt memory."""
    dasum = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)(dasum_address)
    # Read as 32 bits this length is 1. As 64 it is negative, and the sum is empty.
    length, stride = (ctypes.c_int32 * 2)(1, -1), (ctypes.c_int32 * 2)(1, 0)
    if dasum(length, (ctypes.c_double * 1)(1.0), stride) != 1.0:
        raise ImportError(
            "This build of SciPy has 64-bit BLAS integers (ILP64), and msss needs 32-bit ones. "
            "Install SciPy from PyPI or conda-forge."
        )


def _link(name: str) -> Any:
    symbol = f"msss_{name}"
    binding.add_symbol(symbol, get_cython_function_address("scipy.linalg.cython_blas", name))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = ir.IntType(8).as_pointer()
        pointers = []
        arguments = cgutils.unpack_tuple(builder, values[0])
        for kind, value in zip(signature.args[0], arguments, strict=True):
            if isinstance(kind, types.Array):
                pointer = context.make_array(kind)(context, builder, value).data
            else:
                target = types.int32 if isinstance(kind, types.Integer) else types.float64
                scalar = context.cast(builder, value, kind, target)
                pointer = cgutils.alloca_once_value(builder, scalar)
            pointers.append(builder.bitcast(pointer, address))
        shape = ir.FunctionType(ir.VoidType(), [address] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, shape, symbol), pointers)
        return context.get_dummy_value()

    return intrinsic(lambda _context, arguments: (types.void(arguments), generate))


require_32_bit_integers(get_cython_function_address("scipy.linalg.cython_blas", "dasum"))
dgemm = _link("dgemm")
