"""The one way in which this package compiles a kernel.

A kernel may use kernels, intrinsics and constants from any module: its cached machine code is
filed under a digest of all that it reaches. The bodies of `numba.extending.overload` are not seen.
"""

import gc
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numba.core.types import unliteral
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])
# A kernel's whole number, from Python or out of an array.
Index = int | np.int64

# numba's `intrinsic`, whose result is called without its first argument.
instruction: Callable[[Callable[..., Any]], Any] = intrinsic

# Sums may be reordered for SIMD, but NaN and infinity keep their meaning.
_REORDER_SUMS = {"reassoc", "contract", "nsz"}


def kernel(function: Function) -> Function:
    """Compile a serial kernel that releases the GIL, with strict floating-point order."""
    return _compile(function)


def simd_kernel(function: Function) -> Function:
    """Compile like `kernel`, letting the compiler reorder sums and fuse multiply-adds."""
    return _compile(function, fastmath=_REORDER_SUMS)


def lean_kernel(function: Function) -> Function:
    """Compile like `simd_kernel`, and sooner, a kernel that makes and returns no array."""
    return _compile(function, fastmath=_REORDER_SUMS, _nrt=False)


def inner_kernel(function: Function) -> Function:
    """Compile like `lean_kernel` a part of other kernels. Python must never call it."""
    options = {"no_cpython_wrapper": True, "pipeline_class": _InnerCompiler}
    return _compile(function, fastmath=_REORDER_SUMS, _nrt=False, **options)


@instruction
def keep_small(_: Any) -> Any:
    """Call this in a kernel whose loops gain nothing from being unrolled. It compiles sooner."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        for attribute in ("noinline", "optsize"):
            builder.function.attributes.add(attribute)
        return context.get_dummy_value()

    return numba.void(), generate


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    dispatcher: Any = numba.njit(function, **options)
    if dispatcher is function:  # as it is under NUMBA_DISABLE_JIT
        return function
    # numba would compile a kernel anew for each constant that another kernel passes to it.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: template(tuple(map(unliteral, args)), kws)
    dispatcher.compile = _without_collection()(dispatcher.compile)
    if "no_cpython_wrapper" not in options:
        with suppress(RuntimeError):  # numba has nowhere to write its cache
            dispatcher._cache = _Cache(dispatcher)
    return dispatcher


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector, whose passes over all objects are a tenth of compilation."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class _InnerLibrary(JITCodeLibrary):
    """Code that is only linked into its callers, where numba optimises and assembles it anyway."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        whole = self._final_module  # type: ignore[has-type]
        self._final_module = whole.clone()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()
        self._final_module = whole


class _InnerCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        super().__init__(typing, target, _InnerLibrary(target.codegen(), "inner"), *others)


class _Cache(FunctionCache):
    """numba's cache, which by itself notices edits only to the kernel's own file."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        self._dispatcher, load_index = dispatcher, self._cache_file._load_index

        def load_index_unless_stale() -> dict:
            # An index left by another release may name classes that are gone.
            with suppress(AttributeError, ImportError):
                return load_index()
            return {}

        self._cache_file._load_index = load_index_unless_stale

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first load all that it needs in order to compile, for a third of a second.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> tuple:
        package = self._dispatcher.py_func.__module__.partition(".")[0]
        parts = _describe(self._dispatcher, package, set())
        digest = hashlib.sha256("\0".join(parts).encode()).hexdigest()
        return (*super()._index_key(sig, codegen), digest)


def _describe(value: Any, package: str, seen: set[FunctionType]) -> Iterator[str]:
    """Yield text, the same in every process, for a value and all of `package` that it reaches."""
    parts: Any = ()
    if isinstance(value, ModuleType):
        yield value.__name__
    elif hasattr(value, "py_func"):  # a kernel
        parts = value.py_func, sorted(value.targetoptions.items())
    elif hasattr(value, "_defn"):  # an intrinsic
        parts = [value._defn]
    elif isinstance(value, FunctionType):
        yield value.__qualname__
        if value not in seen and _is_within(value.__module__, package):
            seen.add(value)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = value.__code__, value.__defaults__, cells, _globals_used(value, package)
    elif isinstance(value, CodeType):
        parts = value.co_code, value.co_names, value.co_consts
    elif isinstance(value, np.ndarray):
        parts = value.dtype, value.shape, value.tobytes()
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, tuple | list | dict):
        yield str(len(value))
        parts = value.items() if isinstance(value, dict) else value
    elif isinstance(value, type):
        # An intrinsic may write its code through the methods of a class.
        own = vars(value).values() if _is_within(value.__module__, package) else ()
        methods = [each for each in own if isinstance(each, FunctionType)]
        parts = value.__qualname__, getattr(value, "_fields", methods)
    else:
        yield type(value).__name__ if " at 0x" in str(value) else f"{type(value).__name__} {value}"
    for part in parts:
        yield from _describe(part, package, seen)


def _globals_used(function: FunctionType, package: str) -> list[Any]:
    """Return the globals that a function names, and those of the modules among them."""
    names: set[str] = set()
    codes = [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes.extend(const for const in code.co_consts if isinstance(const, CodeType))
    scopes, used = [function.__globals__], []
    for scope in scopes:
        for value in (scope[name] for name in sorted(names) if name in scope):
            if not isinstance(value, ModuleType):
                used.append(value)
            elif _is_within(value.__name__, package) and all(s is not vars(value) for s in scopes):
                scopes.append(vars(value))
    return used


def _is_within(module: str | None, package: str) -> bool:
    return (module or "").partition(".")[0] == package
