"""The array that users hold."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from acceld import errors
from acceld._data import _host, _layouts, _shapes
from acceld._data._shapes import Shape
from acceld._session._handle import Handle
from acceld.arrays import (
    assignment,
    dtypes,
    elementwise,
    evaluation,
    indexing,
    layouts,
    nodes,
    places,
    products,
    reductions,
    scopes,
    transfers,
    views,
)
from acceld.arrays.copies import Copier
from acceld.arrays.operators import Operators
from acceld.arrays.places import Place
from acceld.sync import After, listed

if TYPE_CHECKING:
    from acceld.devices import Device
    from acceld.queues import Queue
    from acceld.v1 import session_pb2


class Array(Operators):
    """An array on a device, which behaves as NumPy's does.

    The result of an operation is computed when it is needed, in as few kernels as can be, from the
    values that its operands had when it was written. Its memory is freed once it, its views and the
    expressions that still need it are collected.
    """

    __slots__ = ()

    # Views.

    def __getitem__(self, index: Any) -> Array:
        """A view for integers, slices, None and `...`. Arrays of indices and masks give a copy."""
        selection = indexing.select(self._layout, index)
        if selection.picks:
            return indexing.picked(self, selection)
        return (self._element if selection.is_element else self._viewed)(selection.layout)

    def __setitem__(self, index: Any, value: Any) -> None:
        indexing.assign(self, index, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise errors.InvalidType("the array has no axes")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(Array._of(views.node_of(self == value)).any())

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Array:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise errors.InvalidArgument(f"{self._describe()} has no two axes to swap")
        return self.swapaxes(-1, -2)

    def transpose(self, *axes: Any) -> Array:
        """A view with the axes in that order, or else reversed."""
        given = axes[0] if len(axes) == 1 else axes or None
        order = _shapes.axes_of(given, self.ndim)[:: -1 if given is None else 1]
        return self._viewed(self._layout.transposed(order))

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        """A view with those two axes swapped."""
        order = list(range(self.ndim))
        a, b = _shapes.axis_of(axis1, self.ndim), _shapes.axis_of(axis2, self.ndim)
        order[a], order[b] = b, a
        return self.transpose(order)

    def reshape(self, *shape: Any, copy: bool | None = None) -> Array:
        """With another shape. It is a view if its strides allow that, and `copy` is not true."""
        wanted = _shapes.reshaped(self.size, shape[0] if len(shape) == 1 else shape)
        if not copy and (layout := self._layout.reshaped(wanted)) is not None:
            return self._viewed(layout)
        if copy is False:
            raise errors.InvalidArgument(
                f"{self._describe()} cannot become {wanted} without a copy"
            )
        return self.copy().reshape(wanted)

    def ravel(self) -> Array:
        """With one axis. It is a view if it has no gaps."""
        return self.reshape(-1, copy=not self._layout.is_contiguous)

    def flatten(self) -> Array:
        """A copy with one axis."""
        return self.reshape(-1, copy=True)

    def squeeze(self, axis: Any = None) -> Array:
        """A view without those axes of length 1, or else without all such."""
        axes = _shapes.axes_of(axis, self.ndim)
        if axis is not None and any(self.shape[each] != 1 for each in axes):
            raise errors.InvalidArgument(f"axis {axis} of {self.shape} does not have length 1")
        return self.reshape([n for i, n in enumerate(self.shape) if n != 1 or i not in axes])

    def view(self, dtype: DTypeLike) -> Array:
        """A view of the same bytes as another type, whose size changes the last axis's length."""
        is_brain = isinstance(dtype, str) and dtype in ("bf16", "bfloat16")
        wanted = dtypes.bfloat16() if is_brain else _host.checked_dtype(dtype)
        return self._viewed(self._layout.reinterpreted(wanted))

    def span(self) -> Array:
        """A flat view from its lowest element to its highest, gaps included.

        It is for a kernel that is also given the strides.
        """
        view = self._as_target()
        start, end = view._layout.extent()
        return view._viewed(layouts.dense(((end - start) // self.itemsize,), self.dtype, start))

    # Copies.

    def copy(self) -> Array:
        """A copy without gaps."""
        return Array._of(nodes.copy(self._node()), self._is_scalar)

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Array:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """Its values. They come back on no device, and go to the first that they meet."""
        return tensor, (self.numpy(),)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Array:
        """Converted to that type. Without `copy` it is itself, if it has that type already."""
        wanted = dtypes.dtype_of(dtype)
        if wanted == self.dtype and not copy:
            return self
        return Array._of(nodes.cast(self._node(), wanted), self._is_scalar)

    def array(self, *, fuse: bool = True) -> Array:
        """Has the device compute it into a new array now, without waiting. See `evaluate`."""
        return evaluate(self, fuse=fuse)[0]

    def to_device(self, device: Device, /, *, stream: None = None) -> Array:
        """Itself if it is there, and else a copy. Between sessions that passes through the host."""
        if stream is not None or not hasattr(device, "_timeline"):
            raise errors.InvalidArgument(
                "it takes a Device and no stream; for the host see numpy()"
            )
        own = self._own_device()
        if own is device:
            return self
        if own is None or scopes.is_tracing():
            return Array._of(nodes.copy(self._node(), device), may_be_scalar=False)
        if not transfers.is_near(self, device, self.dtype):
            return device.array(self.numpy())
        place = places.allocate(device, self.shape, self.dtype)
        Copier(device).copy(self._placed(), place)
        return Array._at(place)

    def share(self, name: str) -> Array:
        """Offers its present contents to the tenant's sessions, and returns them, read-only.

        The name lasts while any session holds that, or what `Device.shared` gives. This array stays
        as it is.
        """
        place = self._for_export()
        request = {
            "range": place.fields_in(place.device),
            "name": name,
            "layout": _layouts.encode(self.shape, self.dtype),
        }
        return shared_array(*Handle.create(place.device, "buffer", "ShareBuffer", request))

    # Reductions. Each is over one axis, several or all.

    def sum(self, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Array:
        """Integers and booleans are summed in 64 bits, unless `dtype` says otherwise."""
        return Array._of(reductions.total("sum", self._node(), axis, keepdims, dtype))

    def prod(self, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Array:
        """Like `sum`."""
        return Array._of(reductions.total("prod", self._node(), axis, keepdims, dtype))

    def mean(self, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Array:
        """Integers and booleans give float64."""
        return Array._of(reductions.mean(self._node(), axis, keepdims, dtype))

    def var(
        self, axis: Any = None, *, dtype: Any = None, ddof: float = 0, keepdims: bool = False
    ) -> Array:
        """The sum of the squared distances from the mean, over their number less `ddof`."""
        return Array._of(reductions.variance(self._node(), axis, keepdims, ddof, dtype))

    def std(
        self, axis: Any = None, *, dtype: Any = None, ddof: float = 0, keepdims: bool = False
    ) -> Array:
        """The square root of `var`."""
        variance = reductions.variance(self._node(), axis, keepdims, ddof, dtype)
        return Array._of(nodes.apply("sqrt", variance))

    def max(self, axis: Any = None, keepdims: bool = False) -> Array:
        """A NaN among them gives NaN."""
        return Array._of(reductions.extreme("max", self._node(), axis, keepdims))

    def min(self, axis: Any = None, keepdims: bool = False) -> Array:
        """Like `max`."""
        return Array._of(reductions.extreme("min", self._node(), axis, keepdims))

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Array:
        """The index of the first maximum or NaN."""
        return Array._of(reductions.extreme("argmax", self._node(), axis, keepdims))

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Array:
        """The index of the first minimum or NaN."""
        return Array._of(reductions.extreme("argmin", self._node(), axis, keepdims))

    def all(self, axis: Any = None, keepdims: bool = False) -> Array:
        """Whether no element is zero."""
        return Array._of(reductions.truth("min", self._node(), axis, keepdims))

    def any(self, axis: Any = None, keepdims: bool = False) -> Array:
        """Whether some element is not zero."""
        return Array._of(reductions.truth("max", self._node(), axis, keepdims))

    # Other operations.

    def cumsum(self, axis: int | None = None, dtype: Any = None) -> Array:
        """The running sums along an axis, or else of all its elements."""
        return Array._of(reductions.scan("sum", self._node(), axis, dtype))

    def cumprod(self, axis: int | None = None, dtype: Any = None) -> Array:
        """Like `cumsum`."""
        return Array._of(reductions.scan("prod", self._node(), axis, dtype))

    def sort(self, axis: int = -1) -> None:
        """Sorts it in place. NaN comes last."""
        assignment.assign(self, reductions.sort(self._node(), _shapes.axis_of(axis, self.ndim)))

    def argsort(self, axis: int | None = -1) -> Array:
        """The indices that sort it. Equal elements keep their order."""
        return Array._of(reductions.argsort(self._node(), axis))

    def take(self, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Array:
        """The elements at `indices`. With the mode "clip" or "wrap", any index is allowed."""
        return Array._of(indexing.take(self._node(), indices, axis, mode))

    def nonzero(self) -> tuple[Array, ...]:
        """For each axis, the indices of the elements that are not zero. It waits to count them."""
        if not self.ndim:
            raise errors.InvalidArgument("an array without axes has no indices")
        rest, indices = Array._of(indexing.true_positions(self._node())), []
        for length in reversed(self.shape[1:]):
            rest, index = divmod(rest, length or 1)
            indices.append(index)
        return tuple(each.astype(dtypes.INT64) for each in (rest, *reversed(indices)))

    def clip(self, min: Any = None, max: Any = None) -> Array:
        """With each element raised to `min` and lowered to `max`."""
        bounds = (None if each is None else views.operand(each) for each in (min, max))
        return Array._of(elementwise.clip(self._node(), *bounds))

    def round(self, decimals: int = 0) -> Array:
        """To the nearest, and from halfway to the even neighbour."""
        return Array._of(elementwise.rounded(self._node(), decimals))

    def dot(self, other: Any) -> Array:
        """NumPy's `dot`."""
        return Array._of(products.dot(self._node(), views.node_of(other)))


def whole(buffer: Handle, shape: Shape, dtype: dtypes.DType) -> Array:
    return Array._at(Place(buffer, layouts.dense(shape, dtype)))


def shared_array(buffer: Handle, opened: session_pb2.SharedBuffer) -> Array:
    try:
        return whole(buffer, *_layouts.decode(opened.layout, opened.buffer.size))
    except errors.Error:
        buffer.release()  # The traceback would keep it.
        raise


def tensor(value: Any) -> Array:
    """An array as it is, or a copy of the host's numbers that goes with arrays on any device."""
    return value if isinstance(value, Array) else Array._of(views.node_of(value), False)


def evaluate(
    *arrays: Any,
    fuse: bool = True,
    tune: bool = True,
    device: Device | None = None,
    queue: Queue | None = None,
    after: After = None,
) -> tuple[Array, ...]:
    """Has the device compute expressions now, as one operation, into new arrays. It does not wait.

    Without `fuse` each operation is a kernel. Without `tune` launches keep their default shapes, so
    that sums round alike in every run. `device` is for expressions that have no array on one.
    """
    outputs = [*map(views.node_of, arrays)]
    if scopes.is_tracing() or not outputs:
        return tuple(Array._of(nodes.copy(each, device), False) for each in outputs)
    options = evaluation.Options(
        fuse, tune, device, queue, None if after is None else listed(after)
    )
    return tuple(map(Array._at, evaluation.run(outputs, options)))
