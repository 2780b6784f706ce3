"""A test double for CuPy, backed by NumPy. It runs xmetrics' CuPy lines, and none of CuPy's.

It copies these traits from the source of CuPy 14.3: the names that the package exports; no implicit
conversion to or from NumPy; 0-d arrays in place of scalars; the dtypes that `add.at` takes;
`maximum.at` rounding float64 to float32; and `is_capturing` raising on ROCm.
"""

import ctypes
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np

# NumPy's names that CuPy lacks, of those that array code could plausibly use.
MISSING_NAMES = {
    "__array_namespace_info__", "block", "errstate", "geomspace", "insert", "longdouble", "matvec",
    "spacing", "unstack", "vecdot", "vecmat",
}  # fmt: skip
LINALG_NAMES = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "eig", "eigh", "eigvals", "eigvalsh", "inv",
    "lstsq", "matmul", "matrix_power", "matrix_rank", "matrix_transpose", "norm", "pinv", "qr",
    "slogdet", "solve", "svd", "tensordot", "tensorinv", "tensorsolve",
]  # fmt: skip
ATOMIC_DTYPES = {np.dtype(code) for code in "iIlLefd"}


class Device:
    def __init__(self, device=None):
        self.id = getattr(device, "id", device or 0)

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class Stream:
    """`awaited` lists the streams whose events this one has waited for."""

    def __init__(self, ptr):
        self.ptr, self.awaited = ptr, []

    def is_capturing(self):
        if cuda.runtime.is_hip:
            raise RuntimeError("This function is not supported on HIP")
        return False

    def record(self):
        return self

    def wait_event(self, event):
        self.awaited.append(event)

    def __enter__(self):
        _streams.append(self)
        return self

    def __exit__(self, *_):
        _streams.pop()


_streams = [Stream(0)]
cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    device=SimpleNamespace(Device=Device),
    get_current_stream=lambda: _streams[-1],
    runtime=SimpleNamespace(
        is_hip=False,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda index: {"name": b"test double"},
    ),
)


def unwrap(value):
    if isinstance(value, ndarray):
        return value.values
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, tuple):
        return tuple(map(unwrap, value))
    return list(map(unwrap, value)) if isinstance(value, list) else value


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    if isinstance(value, tuple | list):
        return tuple(map(wrap, value))
    return value


def wrap_function(function):
    def call(*arguments, **options):
        with np.errstate(all="ignore"):  # a GPU raises no floating-point flags
            return wrap(function(*unwrap(arguments), **{k: unwrap(x) for k, x in options.items()}))

    return call


class ndarray:
    __array_ufunc__ = __hash__ = None
    device = Device(0)

    def __init__(self, values):
        if values.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self.values = values

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __getattr__(self, name):
        if name.startswith("_") or name == "flags":
            raise AttributeError(name)
        attribute = getattr(self.values, name)
        return wrap_function(attribute) if callable(attribute) else wrap(attribute)

    def __reduce__(self):
        return ndarray, (self.values,)

    def __getitem__(self, index):
        return wrap(self.values[unwrap(index)])

    def __iter__(self):
        return (self[i, ...] for i in range(len(self)))

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def get(self):
        return self.values.copy()

    def tolist(self):
        return self.values.tolist()

    @property
    def data(self):
        return SimpleNamespace(ptr=self.values.ctypes.data)


def define_operators():
    binary = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
    binary += ["and", "or", "xor", "lshift", "rshift"]
    names = [f"{prefix}{name}" for name in binary for prefix in ("", "r", "i")]
    names += ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]
    names += ["bool", "int", "float", "index", "len", "setitem"]
    for name in names:
        setattr(ndarray, f"__{name}__", wrap_function(getattr(np.ndarray, f"__{name}__")))


define_operators()


def array(values, dtype=None, copy=True):
    values = values.values if isinstance(values, ndarray) else values
    return ndarray(np.array(values, dtype, copy=copy))


def asarray(values, dtype=None):
    is_ready = isinstance(values, ndarray) and dtype in (None, values.dtype)
    return values if is_ready else array(values, dtype)


def add_at(target, index, values):
    if target.dtype not in ATOMIC_DTYPES:
        raise TypeError(f"cupy.add.at does not support {target.dtype}")
    np.add.at(target, index, values)


def maximum_at(target, index, values):
    np.maximum.at(target, index, values.astype("f") if target.dtype == np.float64 else values)


def make_module(name, source, names):
    module = ModuleType(name)
    module.__spec__, module.__all__ = ModuleSpec(name, None), list(names)
    for key in names:
        value = getattr(source, key)
        is_function = callable(value) and not isinstance(value, type)
        setattr(module, key, wrap_function(value) if is_function else value)
    return module


cupy = make_module(
    "cupy", np, [name for name in np.__all__ if name not in MISSING_NAMES and name in vars(np)]
)
cupy.linalg = make_module("cupy.linalg", np.linalg, LINALG_NAMES)
cupy.fft = make_module("cupy.fft", np.fft, np.fft.__all__)
cupy.add.at, cupy.maximum.at = wrap_function(add_at), wrap_function(maximum_at)
vars(cupy).update(ndarray=ndarray, array=array, asarray=asarray, cuda=cuda, __version__="14.3.0")
cupy.is_available = lambda: True
cupy.__all__ += ["cuda", "fft"]


def install(monkeypatch):
    """Make `import cupy` give the test double until the test ends, and return it."""
    modules = {"cupy": cupy, "cupy.linalg": cupy.linalg, "cupy.fft": cupy.fft}
    for name, module in (modules | {"cupy.cuda": cuda, "cupy.cuda.device": cuda.device}).items():
        monkeypatch.setitem(sys.modules, name, module)
    return cupy


def interpret_launches(monkeypatch):
    """Run Triton launches on the double's arrays in the interpreter. Returns their streams."""
    import torch
    from triton.runtime.interpreter import InterpretedFunction

    from xmetrics._runtime import triton_launch

    streams, run = [], InterpretedFunction.run

    def to_tensor(argument):
        if not isinstance(argument, triton_launch.Pointer):
            return argument
        values = argument.array.values
        assert argument.data_ptr() == values.ctypes.data
        # The interpreter needs only the address and the dtype, and copies nothing on the CPU.
        first_element = (ctypes.c_char * values.itemsize).from_address(argument.data_ptr())
        return torch.frombuffer(first_element, dtype=getattr(torch, argument.dtype.name))

    def compile_kernel(kernel, *arguments, grid, warmup, **constants):
        def run_compiled(*bound, stream):
            streams.append(stream)
            named_arguments = dict(zip(kernel.arg_names, map(to_tensor, bound), strict=True))
            run(kernel, **named_arguments, grid=grid, warmup=False)

        if not warmup:
            return run(kernel, *arguments, grid=grid, warmup=False, **constants)
        return {(*grid, 1, 1): run_compiled}

    monkeypatch.setattr(InterpretedFunction, "run", compile_kernel)
    monkeypatch.setattr(triton_launch, "query_target", lambda _: triton_launch.INTERPRETER_TARGET)
    return streams
