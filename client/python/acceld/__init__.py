"""Runs kernels on the accelerators of an acceld daemon, with no driver on this machine.

    with acceld.connect() as session:
        device = session.device("cuda")
        scale = device.compile(source, format="cuda").kernel("scale")
        x = device.array(np.arange(256, dtype=np.float32))
        scale(x, np.uint32(256), grid=4, block=64)
        print(x.numpy())

Every object may be used from any thread. `acceld.v1` has the API's messages.
"""

from acceld.arguments import Struct, TensorMap
from acceld.arrays import Array
from acceld.devices import Device, DeviceInfo
from acceld.errors import (
    CompileError,
    DamagedFile,
    DeviceLost,
    Error,
    GateFailed,
    InvalidArgument,
    LimitExceeded,
    NoDevice,
    OutOfMemory,
    PermissionDenied,
    SessionEnded,
    TimeLimitExceeded,
    Timeout,
    Unauthenticated,
    Unavailable,
    UnknownObject,
    Unsupported,
)
from acceld.graphs import Graph, Node
from acceld.mappings import Mapping
from acceld.programs import Kernel, Program
from acceld.queues import Queue
from acceld.regions import Region
from acceld.sessions import Session, connect
from acceld.sync import Gate, SyncPoint, wait_all, wait_any
from acceld.tensor_functions import (
    arange,
    broadcast_to,
    ceil,
    concatenate,
    cos,
    erf,
    exp,
    floor,
    full,
    isnan,
    log,
    maximum,
    minimum,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tanh,
    where,
)
from acceld.tensor_programs import TensorFunction, evaluate, jit
from acceld.tensors import Operand, Tensor, matmul, tensor
from acceld.timings import Timings
from acceld.triton_kernels import TritonKernel

__version__ = "0.1.0"

__all__ = [
    "Array",
    "CompileError",
    "DamagedFile",
    "Device",
    "DeviceInfo",
    "DeviceLost",
    "Error",
    "Gate",
    "GateFailed",
    "Graph",
    "InvalidArgument",
    "Kernel",
    "LimitExceeded",
    "Mapping",
    "NoDevice",
    "Node",
    "Operand",
    "OutOfMemory",
    "PermissionDenied",
    "Program",
    "Queue",
    "Region",
    "Session",
    "SessionEnded",
    "Struct",
    "SyncPoint",
    "Tensor",
    "TensorFunction",
    "TensorMap",
    "TimeLimitExceeded",
    "Timeout",
    "Timings",
    "TritonKernel",
    "Unauthenticated",
    "Unavailable",
    "UnknownObject",
    "Unsupported",
    "arange",
    "broadcast_to",
    "ceil",
    "concatenate",
    "connect",
    "cos",
    "erf",
    "evaluate",
    "exp",
    "floor",
    "full",
    "isnan",
    "jit",
    "log",
    "matmul",
    "maximum",
    "minimum",
    "rsqrt",
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
    "tensor",
    "wait_all",
    "wait_any",
    "where",
]
