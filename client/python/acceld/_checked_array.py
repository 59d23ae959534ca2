"""A NumPy array that refuses an assignment which would change a value."""

from __future__ import annotations

from typing import Any

import numpy as np

from acceld._data import _host, _host_data


class CheckedArray(np.ndarray[Any, np.dtype[Any]]):
    """A view of a mapping's memory. Its own views are checked too, but not its copies."""

    def __setitem__(self, index: Any, value: Any) -> None:
        plain = np.asarray(self)
        owner = self if self.base is None else self.base
        if isinstance(owner, CheckedArray) and owner.base is None:  # A copy, or a view of one
            plain[index] = value
            return
        # An index into records may name fields, which have types of their own.
        dtype = np.asarray(plain[index]).dtype if self.dtype.names else self.dtype
        values = _host_data.read(value, dtype)
        _host.checked_dtype(values.dtype)
        plain[index] = values

    def fill(self, value: Any) -> None:
        self[...] = value

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:  # An operation in place
            return self
        return np.asarray(array)[()] if array.ndim == 0 else np.asarray(array)
