"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from typing import Any

from acceld import errors
from acceld.arrays import products
from acceld.arrays.array import Array
from acceld.arrays.views import node_of
from acceld.functions.manipulation import moveaxis


def matmul(x1: Any, x2: Any, /) -> Array:
    """`x1 @ x2`, of vectors, matrices or stacks of them."""
    return Array._of(products.matmul(node_of(x1), node_of(x2)))


def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Array:
    """The sum of products over that many last and first axes, or over two lists of axes."""
    return Array._of(products.tensordot(node_of(x1), node_of(x2), axes), may_be_scalar=False)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The sum of products along that axis."""
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise errors.InvalidArgument(f"vectors of {a.shape[-1]} and {b.shape[-1]} have no product")
    product = a * b
    return product.sum(-1, dtype=product.dtype)
