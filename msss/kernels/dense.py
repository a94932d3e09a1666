"""Small dense matrix operations on raw pointers, written in LLVM's vector instructions.

Most of a sweep's matrices have a few dozen rows, and on those BLAS spends as long copying as it
does multiplying. Matrices here are row-major, given by a pointer and a stride, in single or double
precision. Every operation works on whole vectors of 32 bytes, so rows need room to spare.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from msss.runtime.compiled import instruction

# What `at` returns. Kernels index it like an array, with no check and no wrapping.
Pointer = Any
# A tile's rows, and its most columns in double precision. Its sums fill 12 of AVX2's 16 registers.
ROWS, COLUMNS = 4, 12
_INDEX, _DOUBLE = ir.IntType(64), ir.DoubleType()


@instruction
def at(_: Any, source: Any, offset: Any) -> Any:
    """Return a pointer `offset` elements on from another, or from the start of an array.

    It does not keep the array alive, so take pointers only into a kernel's arguments.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = values[0]
        if isinstance(source, types.Array):
            data = context.make_array(source)(context, builder, data).data
        return builder.gep(data, [values[1]])

    return types.CPointer(source.dtype)(source, types.int64), generate


class _Simd:
    """An IR builder's loads, stores and arithmetic, on vectors of some number of lanes."""

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes

    def address(self, matrix: Any, stride: Any, row: Any, column: int = 0) -> Any:
        row = _INDEX(row) if isinstance(row, int) else row
        return self.builder.gep(
            matrix, [self.builder.add(self.builder.mul(stride, row), _INDEX(column))]
        )

    def _whole(self, address: Any) -> Any:
        return self.builder.bitcast(
            address, ir.VectorType(address.type.pointee, self.lanes).as_pointer()
        )

    def load(self, *where: Any) -> Any:
        return self.builder.load(self._whole(self.address(*where)), align=4)

    def store(self, value: Any, *where: Any) -> None:
        target = self._whole(self.address(*where))
        convert = self.builder.fpext if where[0].type.pointee == _DOUBLE else self.builder.fptrunc
        self.builder.store(convert(value, target.type.pointee), target, align=4)

    def shuffle(self, first: Any, second: Any, lanes: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
        return self.builder.shuffle_vector(first, second, mask)

    def spread(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, self.lanes), None)
        one = self.builder.insert_element(empty, scalar, ir.IntType(32)(0))
        return self.shuffle(one, empty, [0] * self.lanes)

    def plus_product(self, total: Any, first: Any, second: Any) -> Any:
        product = self.builder.fmul(first, second, flags=["contract"])
        return self.builder.fadd(total, product, flags=["contract"])


def _operation(emit: Callable[..., None]) -> Any:
    """Return an intrinsic of one tuple of pointers and integers. `emit` writes it once a module."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = cgutils.unpack_tuple(builder, values[0])
        shape = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        name = "_".join(["msss", emit.__name__, *(str(each.type) for each in arguments)])
        function = cgutils.get_or_insert_function(builder.module, shape, name.replace("*", "p"))
        if function.is_declaration:
            function.linkage = "linkonce_odr"
            body = ir.IRBuilder(function.append_basic_block())
            emit(body, *function.args)
            body.ret_void()
        builder.call(function, arguments)
        return context.get_dummy_value()

    return instruction(lambda _context, arguments: (types.void(arguments), generate))


@_operation
def multiply(builder: Any, *arguments: Any) -> None:
    """Take (c, c_stride, a, a_row, a_step, b, b_stride, depth, width, sign, adding).

    Set four rows of C to `sign` A B, or add that to them. A's element (i, k) is at
    a[i * a_row + k * a_step]. `width` is rounded up to whole vectors, and cut to three of them.
    """
    c, c_stride, a, a_row, a_step, b, b_stride, depth, width, sign, adding = arguments
    builder.function.attributes.add("noinline")
    real = a.type.pointee
    simd = _Simd(builder, 4 if real == _DOUBLE else 8)
    zero = ir.Constant(ir.VectorType(real, simd.lanes), None)
    sums = {(i, j): cgutils.alloca_once_value(builder, zero) for i in range(ROWS) for j in range(3)}
    factor = simd.spread(builder.sitofp(sign, real))

    def tile(vectors: int) -> None:
        with cgutils.for_range(builder, depth) as loop:
            row = [simd.load(b, b_stride, loop.index, j * simd.lanes) for j in range(vectors)]
            column = simd.address(a, a_step, loop.index)
            for i in range(ROWS):
                entry = simd.spread(builder.load(simd.address(column, a_row, i)))
                for j, part in enumerate(row):
                    builder.store(
                        simd.plus_product(builder.load(sums[i, j]), entry, part), sums[i, j]
                    )
        with builder.if_else(adding) as branches:
            for branch, adds in zip(branches, (c.type == a.type, False), strict=True):
                with branch:
                    for (i, j), total in sums.items():
                        if j < vectors:
                            where = c, c_stride, i, j * simd.lanes
                            old = (
                                simd.load(*where)
                                if adds
                                else ir.Constant(zero.type, [-0.0] * simd.lanes)
                            )
                            simd.store(simd.plus_product(old, factor, builder.load(total)), *where)

    for vectors in (3, 2):
        with builder.if_then(builder.icmp_signed(">", width, _INDEX((vectors - 1) * simd.lanes))):
            tile(vectors)
            builder.ret_void()
    tile(1)


@_operation
def substitute(builder: Any, target: Any, source: Any, stride: Any, factor: Any) -> None:
    """Solve L X = a whole tile of `source`, into 48 consecutive doubles at `target`.

    `factor` holds the (4, 4) matrix with -L below the diagonal, and 1 / L on it.
    """
    simd = _Simd(builder, 4)
    entries = {
        (i, k): simd.spread(builder.load(simd.address(factor, _INDEX(ROWS), i, k)))
        for i in range(ROWS)
        for k in range(i + 1)
    }
    for column in range(0, COLUMNS, 4):
        solved: list[Any] = []
        for i in range(ROWS):
            row = simd.load(source, stride, i, column)
            for k, earlier in enumerate(solved):
                row = simd.plus_product(row, entries[i, k], earlier)
            solved.append(builder.fmul(row, entries[i, i]))
            simd.store(solved[i], target, _INDEX(COLUMNS), i, column)


@_operation
def transpose(builder: Any, target: Any, source: Any, stride: Any) -> None:
    """Write the transpose of a (4, 4) block."""
    simd = _Simd(builder, 4)
    rows = [simd.load(source, stride, i) for i in range(4)]
    for half in (0, 1):
        lanes = [half, half + 4, half + 2, half + 6]
        low, high = simd.shuffle(rows[0], rows[1], lanes), simd.shuffle(rows[2], rows[3], lanes)
        simd.store(simd.shuffle(low, high, [0, 1, 4, 5]), target, stride, half)
        simd.store(simd.shuffle(low, high, [2, 3, 6, 7]), target, stride, half + 2)


@_operation
def add_masked(builder: Any, target: Any, source: Any, mask: Any) -> None:
    """Add those of four doubles whose integer in `mask` is -1, and not those whose is 0."""
    simd, here = _Simd(builder, 4), (_INDEX(0), 0)
    bits, values = simd.load(mask, *here), simd.load(source, *here)
    chosen = builder.bitcast(builder.and_(builder.bitcast(values, bits.type), bits), values.type)
    simd.store(builder.fadd(simd.load(target, *here), chosen), target, *here)


@_operation
def copy_eight(builder: Any, target: Any, source: Any) -> None:
    """Copy eight elements."""
    simd = _Simd(builder, 8)
    simd.store(simd.load(source, _INDEX(0), 0), target, _INDEX(0), 0)


@_operation
def copy_fours(builder: Any, target: Any, source: Any, count: Any) -> None:
    """Copy `count` elements, rounded up to a multiple of four, to either precision."""
    for attribute in ("noinline", "optsize"):
        builder.function.attributes.add(attribute)
    simd = _Simd(builder, 4)
    with cgutils.for_range_slice(builder, _INDEX(0), count, _INDEX(4)) as (start, _):
        simd.store(simd.load(source, _INDEX(1), start), target, _INDEX(1), start)


@_operation
def copy(builder: Any, target: Any, source: Any, count: Any) -> None:
    """Copy exactly `count` elements of eight bytes."""
    cgutils.raw_memcpy(builder, target, source, count, 8)
