"""Writes tensor programs node by node and runs them over plain gRPC, as any language would."""

import contextlib
import math
from dataclasses import dataclass

import grpc
import numpy as np
from acceld.v1 import device_pb2, program_pb2, service_pb2, tensor_pb2
from google.protobuf import message_factory

SERVICE = service_pb2.DESCRIPTOR.services_by_name["Acceld"]
FLOATS = ("f32", "f64", "f16", "bf16")
INTEGERS = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64")
FORMATS = (*FLOATS, *INTEGERS, "bool")
# bf16 is kept as float32.
DTYPES = {"bf16": "f4", "bool": "?"} | {
    each: f"{each[0]}{int(each[1:]) // 8}" for each in (*FLOATS[:3], *INTEGERS)
}
erf = np.vectorize(math.erf, otypes=[np.float64])


def rounded(values, format):
    values = np.asarray(values).astype(DTYPES[format])
    if format != "bf16":
        return values
    bits = values.view(np.uint32)
    nearest = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) & np.uint32(0xFFFF0000)
    return np.where(np.isnan(values), values, nearest.view(np.float32))


def converted(values, format):
    """As CAST does it, which takes the nearest limit where NumPy has no rule."""
    if values.dtype.kind != "f" or format not in INTEGERS:
        return rounded(values, format)
    limits = np.iinfo(DTYPES[format])
    exact = np.nan_to_num(values.astype(np.longdouble))
    return rounded(np.clip(exact, limits.min, limits.max), format)


@dataclass(eq=False)
class Node:
    operation: str
    operands: tuple
    fields: dict
    data: bytes | None = None


def node(operation, *operands, format=None, **fields):
    if format:
        fields["number_format"] = f"NUMBER_FORMAT_{format.upper()}"
    return Node(operation.upper(), operands, fields)


def given(values, format, **view):
    """An input."""
    values = rounded(values, format)
    result = node("input", format=format, **({"shape": values.shape} | view))
    result.data = ((values.view("u4") >> 16).astype("u2") if format == "bf16" else values).tobytes()
    return result


def program_of(outputs, **options):
    """Also returns the bytes of its inputs."""
    program, places, inputs = tensor_pb2.TensorProgram(**options), {}, []

    def place(each):
        if each not in places:
            operands = [*map(place, each.operands)]
            places[each] = len(program.nodes)
            operation = f"TENSOR_OPERATION_{each.operation}"
            program.nodes.add(operation=operation, operands=operands, **each.fields)
            if each.data is not None:
                inputs.append(each.data)
        return places[each]

    program.outputs.extend([*map(place, outputs)])
    return program, inputs


class Runner:
    """A session of its own, on the first device of a daemon."""

    def __init__(self, channel):
        self.channel, self.metadata = channel, []
        self.metadata = [
            ("acceld-session", self.call("CreateSession", lease={"seconds": 600}).token)
        ]
        self.opened = self.call("OpenDevice")

    def call(self, name, **fields):
        method = SERVICE.methods_by_name[name]
        request = message_factory.GetMessageClass(method.input_type)(**fields).SerializeToString()
        parse = message_factory.GetMessageClass(method.output_type).FromString
        call = self.channel.stream_stream(f"/{SERVICE.full_name}/{name}", None, parse)
        replies = list(call(iter([request]), metadata=self.metadata))
        return replies if method.server_streaming else replies[0]

    def load(self, program):
        source = {"format": "KERNEL_FORMAT_TENSOR", "name": "test", "tensor_program": program}
        return self.call("LoadProgram", device=self.opened.id, source=source)

    def run(self, outputs, **options):
        """Returns an array for each of those nodes."""
        program, inputs = program_of(outputs, **options)
        loaded = self.load(program)
        bindings = loaded.kernels[0].bindings
        ranges = [
            {"buffer": self.call("AllocateBuffer", device=self.opened.id, size=each.min_bytes).id}
            for each in bindings
        ]
        for place, binding, data in zip(ranges, bindings, inputs, strict=False):
            for start in range(0, binding.min_bytes, 1 << 20):
                part = data[start : min(start + (1 << 20), binding.min_bytes)]
                self.call(
                    "WriteBuffer", range=place | {"offset": start, "size": len(part)}, data=part
                )
        launch = {"program": loaded.id, "arguments": [{"buffer": each} for each in ranges]}
        done = self.call("Submit", queue=self.opened.queue, launch=launch)
        results = [
            self.read(place, binding, done)
            for place, binding in [*zip(ranges, bindings, strict=True)][len(inputs) :]
            if binding.type != program_pb2.Binding.TYPE_WORKSPACE
        ]
        for place in ranges:
            self.call("FreeBuffer", **place)
        self.call("UnloadProgram", program=loaded.id)
        return results

    def read(self, place, binding, done):
        data = b"".join(each.data for each in self.call("ReadBuffer", range=place, waits=[done]))
        format = device_pb2.NumberFormat.Name(binding.number_format).rpartition("_")[2].lower()
        if format == "bf16":
            data = (np.frombuffer(data, "u2").astype("u4") << 16).tobytes()
        return np.frombuffer(data, DTYPES[format]).reshape(tuple(binding.shape))


@contextlib.contextmanager
def runner_for(device):
    """For the device that the fixture `open_device` gave."""
    with grpc.insecure_channel(device.session.address) as channel:
        yield Runner(channel)
