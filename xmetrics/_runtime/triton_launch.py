"""Launching Triton kernels on torch tensors and CuPy arrays."""

import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from subprocess import CalledProcessError
from traceback import walk_tb
from typing import Any, NoReturn

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

from .._backends import Array, Backend

# Triton makes one driver for the process. If torch is not imported by then, that driver ignores
# torch's current stream, also for the user's own kernels.
if find_spec("torch"):
    import_module("torch")

# Triton reports a missing C compiler, header, library, driver or cache directory with built-in
# errors. They count as a failure to compile only if they come from one of these functions.
BUILD_STEPS = {"compile", "_build", "_compile_so", "_create_driver", "libcuda_dirs", "_key_of"}
BUILD_ERRORS = (
    RuntimeError,
    CalledProcessError,
    OSError,
    ImportError,
    AssertionError,
    AttributeError,
    TypeError,
    ValueError,  # a damaged cache entry
)
INTERPRETER_TARGET = GPUTarget("cuda", 90, 32)
POINTER_ALIGNMENT = 16  # bytes; Triton compiles a variant for each pointer with and without it


class CompileError(Exception):
    """Triton cannot build a kernel on this machine, or the kernel does not fit the GPU."""


class Pointer:
    """Wraps a CuPy array in the part of the tensor interface that Triton uses."""

    __slots__ = ("array", "dtype")

    def __init__(self, array: Array) -> None:
        self.array, self.dtype = array, array.dtype

    def data_ptr(self) -> int:
        return self.array.data.ptr


class _CachedKernel:
    """A kernel whose `run` skips Triton's binder, which costs more than the launch itself.

    Only the addresses of the first `array_count` arguments may differ between runs. For NVIDIA GPUs
    their alignment then determines the compiled variant. Other attributes are those of `kernel`.
    """

    def __init__(self, kernel: Any, array_count: int) -> None:
        self._kernel, self._array_count = kernel, array_count
        self._variants: dict[tuple[bool, ...], tuple[Any, list[Any]]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernel, name)

    def run(self, *arguments: Any, grid: tuple[int], warmup: bool, **constants: Any) -> Any:
        arrays = arguments[: self._array_count]
        alignment = tuple([x is None or x.data_ptr() % POINTER_ALIGNMENT == 0 for x in arrays])
        if variant := self._variants.get(alignment):
            compiled, constant_values = variant
            if not warmup:
                compiled[grid[0], 1, 1](*arguments, *constant_values)
            return compiled
        compiled = self._kernel.run(*arguments, grid=grid, warmup=warmup, **constants)
        # The interpreter compiles nothing, and AMD's backend also specialises on storage sizes.
        if isinstance(compiled, CompiledKernel) and compiled.metadata.target.backend == "cuda":
            self._variants[alignment] = compiled, _list_constants(self, arguments, constants)
        return compiled


class PreparedLaunch:
    """A launch on `backend` with all arguments fixed but the leading arrays, which it never keeps.

    `scalars` are the arguments after the arrays, and the others are as for `launch_kernel`. Each
    array must have the same dtype in every call, or be None in every call.
    """

    def __init__(
        self,
        kernel: Any,
        program_count: int,
        backend: Backend,
        array_count: int,
        scalars: tuple[Any, ...],
        constants: dict[str, Any],
    ) -> None:
        self._kernel, self._program_count = _CachedKernel(kernel, array_count), program_count
        self._backend, self._scalars = backend, scalars
        self._constants = _complete_constants(dict(constants), backend)

    def run(self, arrays: tuple[Array | None, ...]) -> None:
        """Launch the kernel on `arrays`. Raises CompileError if it cannot be built."""
        arguments = arrays + self._scalars
        _run_on_device(self._kernel, self._program_count, self._backend, arguments, self._constants)


def launch_kernel(
    kernel: Any, program_count: int, backend: Backend, *arguments: Any, **constants: Any
) -> None:
    """Launch `kernel` on a grid of `program_count` programs, on the current stream of `backend`.

    `constants` are constexpr parameters and compiler options. Raises CompileError if the kernel
    cannot be built.
    """
    _run_on_device(
        kernel, program_count, backend, arguments, _complete_constants(constants, backend)
    )


def _complete_constants(constants: dict[str, Any], backend: Backend) -> dict[str, Any]:
    """Adapt the compiler options in `constants` to `backend`, in place, and return `constants`."""
    constants.setdefault("enable_fp_fusion", True)  # Triton 3.9 warns unless it is named
    if "maxnreg" in constants and get_target(backend).backend != "cuda":
        del constants["maxnreg"]
    return constants


def _run_on_device(
    kernel: Any,
    program_count: int,
    backend: Backend,
    arguments: tuple[Any, ...],
    constants: dict[str, Any],
) -> None:
    """Call `run_kernel` with the device and the stream of `backend`, and classify its errors."""
    try:
        if backend.library == "cupy":  # its scope has already set the device
            xp = backend.xp
            arguments = tuple([Pointer(x) if isinstance(x, xp.ndarray) else x for x in arguments])
            run_kernel(
                kernel, program_count, arguments, constants, xp.cuda.get_current_stream().ptr
            )
        elif (index := backend.device.index) is None or index == backend.xp.cuda.current_device():
            run_kernel(kernel, program_count, arguments, constants)
        else:
            with backend.xp.cuda.device(index):
                run_kernel(kernel, program_count, arguments, constants)
    except Exception as error:
        _raise_launch_error(error)


def run_kernel(
    kernel: Any,
    program_count: int,
    arguments: tuple[Any, ...],
    constants: dict[str, Any],
    stream: int | None = None,
) -> None:
    """Launch `kernel` on the stream with the handle `stream`, by default torch's current one.

    Every launch calls this function, which tests replace to count or compile kernels.
    """
    compiled = kernel.run(*arguments, grid=(program_count,), warmup=stream is not None, **constants)
    if stream is not None:
        constant_values = _list_constants(kernel, arguments, constants)
        compiled[program_count, 1, 1](*arguments, *constant_values, stream=stream)


def _list_constants(
    kernel: Any, arguments: tuple[Any, ...], constants: dict[str, Any]
) -> list[Any]:
    """Return the values of the parameters of `kernel` that follow `arguments`, in order."""
    return [constants[name] for name in kernel.arg_names[len(arguments) :]]


def _raise_launch_error(error: Exception) -> NoReturn:
    """Raise CompileError if `error` came from building a kernel, and otherwise `error` itself.

    A TimeoutError or MemoryError that Triton has wrapped is raised unwrapped.
    """
    # Triton wraps whatever interrupts its compiler in an error of its own.
    cause: BaseException | None = error
    while isinstance(cause, triton.TritonError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, TimeoutError | MemoryError):
        raise cause from None
    if _is_compile_error(error):
        raise CompileError(error) from error
    raise error


def _is_compile_error(error: Exception) -> bool:
    if isinstance(error, triton.TritonError):
        return not isinstance(error, triton.InterpreterError)
    return isinstance(error, BUILD_ERRORS) and any(
        frame.f_code.co_name in BUILD_STEPS
        and frame.f_globals.get("__name__", "").startswith("triton.")
        for frame, _ in walk_tb(error.__traceback__)
    )


def get_target(backend: Backend) -> GPUTarget:
    """Return Triton's description of the backend's GPU. Raises CompileError without a driver."""
    device = backend.device
    return query_target(device.id if backend.library == "cupy" else device.index)


@cache
def query_target(index: int | None) -> GPUTarget:
    """Return the target of GPU `index`. CPU tensors have no index, and run in the interpreter."""
    if index is None:
        return INTERPRETER_TARGET
    try:
        driver = triton.runtime.driver.active
        previous_index = driver.get_current_device()
        driver.set_current_device(index)
        try:
            return driver.get_current_target()
        finally:
            driver.set_current_device(previous_index)
    except Exception as error:
        _raise_launch_error(error)


def get_major_capability(backend: Backend) -> int:
    """Return the major compute capability of the backend's GPU: 8 for Ampere, 9 for Hopper.

    AMD GPUs count as 7, whose kernels need no tensor cores and at most 64 KB of shared memory.
    """
    target = get_target(backend)
    return target.arch // 10 if target.backend == "cuda" else 7


def has_tensor_cores(backend: Backend) -> bool:
    """Return whether `tl.dot` is efficient. Below capability 8 it spills many registers."""
    return get_major_capability(backend) >= 8


def is_deterministic_mode() -> bool:
    """Return whether torch's deterministic mode is on, which rules out atomic float additions."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.are_deterministic_algorithms_enabled()


def get_strides(array: Array | None) -> tuple[int, ...]:
    """Return the strides of a tensor or CuPy array in elements; (0, 0) for None."""
    if array is None:
        return 0, 0
    if hasattr(array, "stride"):
        return array.stride()
    return tuple([stride // array.itemsize for stride in array.strides])


def make_contiguous(array: Array, backend: Backend) -> Array:
    """Return `array` in C order, for a kernel that does not take its strides."""
    return array.contiguous() if backend.library == "torch" else backend.xp.ascontiguousarray(array)
