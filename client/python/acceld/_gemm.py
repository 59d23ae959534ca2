"""Matrix products, as the API's message."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from acceld import errors
from acceld._data import _elements, _host, _scalars
from acceld.arrays.places import Place
from acceld.v1 import command_pb2, device_pb2

if TYPE_CHECKING:
    from acceld.devices import Device

_F32 = device_pb2.NUMBER_FORMAT_F32
_INPUT_FORMATS = (_F32, device_pb2.NUMBER_FORMAT_F16, device_pb2.NUMBER_FORMAT_BF16)


def encode(
    device: Device, a: Place, b: Place, out: Place, format: str | None, **options: Any
) -> bytes:
    """`options` are further fields of a Gemm."""
    if (
        any(len(each.shape) not in (2, 3) for each in (a, b, out))
        or any(each.shape[:-2] not in ((), (1,), out.shape[:-2]) for each in (a, b))
        or (a.shape[-2], a.shape[-1], b.shape[-1]) != (out.shape[-2], b.shape[-2], out.shape[-1])
    ):
        raise errors.InvalidArgument(f"cannot multiply {a!r} by {b!r} into {out!r}")
    input_format, output_format = _formats_of(a, b, out, format)
    c = _matrix(device, out)
    if c["transposed"]:
        raise errors.InvalidArgument(
            "gemm: `out` has gaps or is transposed along its rows, by the strides "
            f"{out.layout.strides}: "
            "for a transposed one, compute b.mT @ a.mT into out.mT"
        )
    for name in ("alpha", "beta"):
        try:
            _scalars.TYPES["float32"].pack(options[name])
        except errors.InvalidArgument as fault:
            raise errors.InvalidArgument(f"gemm: {name}: {fault}") from None
    return _host.message(
        command_pb2.Gemm,
        a=_matrix(device, a),
        b=_matrix(device, b),
        c=c,
        m=a.shape[-2],
        n=b.shape[-1],
        k=a.shape[-1],
        batch=out.shape[0] if len(out.shape) == 3 else 1,
        input_format=input_format,
        output_format=output_format,
        **options,
    )


def _formats_of(a: Place, b: Place, out: Place, format: str | None) -> tuple[int, int]:
    if a.dtype != b.dtype:
        raise errors.InvalidArgument(
            f"gemm: `a` holds {a.dtype}, but `b` holds {b.dtype}: convert one with astype first"
        )
    inputs = _elements.number_format(a.dtype, format)
    if inputs not in _INPUT_FORMATS:
        raise errors.InvalidArgument(
            f"gemm: `a` and `b` hold {a.dtype}, but it takes float32, float16 or bfloat16: convert "
            'them first, or give format="bf16" if they hold the bits of that'
        )
    output = inputs if out.dtype == a.dtype else _elements.number_format(out.dtype)
    if output not in (inputs, _F32):
        raise errors.InvalidArgument(
            f"gemm: `out` holds {out.dtype}, but the product is {_elements.NAMES[inputs]}: "
            "make it with that type, or with float32"
        )
    return inputs, output


def _matrix(device: Device, matrix: Place) -> dict[str, Any]:
    layout = matrix.layout
    *batch, row, column = (stride // layout.dtype.itemsize for stride in layout.strides)
    # A stack may repeat one matrix.
    matrix.viewed(
        layout.sliced([slice(1)] + [slice(None)] * 2) if batch == [0] else layout
    ).ascending()
    rows, columns = matrix.shape[-2:]
    # The stride of an axis with one element means nothing.
    transposed = columns > 1 and column != 1 and layout.size > 0
    if transposed:
        rows, columns, row, column = columns, rows, column, row
        if columns > 1 and column != 1:
            raise errors.InvalidArgument(f"{matrix!r} has gaps along both its rows and its columns")
    return {
        "range": matrix.fields_in(device),
        "transposed": transposed,
        "row_stride": row if rows > 1 and layout.size else 0,
        "batch_stride": batch[0] if batch and layout.shape[0] > 1 else 0,
    }
