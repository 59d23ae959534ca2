"""Matrix products, as the API's message."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from acceld import _host, errors
from acceld.regions import Region
from acceld.v1 import command_pb2

if TYPE_CHECKING:
    from acceld.devices import Device


def encode(
    device: Device, a: Region, b: Region, out: Region, format: str | None, **options: Any
) -> bytes:
    """`options` are further fields of a Gemm."""
    if (
        any(each.ndim not in (2, 3) for each in (a, b, out))
        or any(each.shape[:-2] not in ((), (1,), out.shape[:-2]) for each in (a, b))
        or (a.shape[-2], a.shape[-1], b.shape[-1]) != (out.shape[-2], b.shape[-2], out.shape[-1])
        or a.dtype != b.dtype
    ):
        raise errors.InvalidArgument(f"cannot multiply {a!r} by {b!r} into {out!r}")
    return _host.message(
        command_pb2.Gemm,
        a=_matrix(device, a),
        b=_matrix(device, b),
        c=_matrix(device, out),
        m=a.shape[-2],
        n=b.shape[-1],
        k=a.shape[-1],
        batch=out.shape[0] if out.ndim == 3 else 1,
        input_format=_host.number_format(a.dtype, format),
        output_format=_host.number_format(out.dtype, format if out.dtype == a.dtype else None),
        **options,
    )


def _matrix(device: Device, matrix: Region) -> dict[str, Any]:
    *batch, row, column = (stride // matrix.dtype.itemsize for stride in matrix.strides)
    rows, columns = matrix.shape[-2:]
    # The stride of an axis with one element means nothing.
    transposed = columns > 1 and column != 1 and matrix.size > 0
    if transposed:
        rows, columns, row, column = columns, rows, column, row
        if columns > 1 and column != 1:
            raise errors.InvalidArgument(f"{matrix!r} has gaps along both its rows and its columns")
    return {
        "range": matrix._span_in(device),
        "transposed": transposed,
        "row_stride": row if rows > 1 and matrix.size else 0,
        "batch_stride": batch[0] if batch and len(matrix) > 1 else 0,
    }
