"""Turns the columns of Parquet files into arrays that can be fed."""

import difflib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .._arguments import choice, integer, number, refuse
from .._extras import needing
from ..arrays._tensors import Array
from ..errors import HetuTypeError, HetuValueError
from ..runtime._row_marks import MOST_STRING_BYTES
from ._parquet_files import ParquetFile

with needing("data", "pyarrow"):
    import pyarrow as pa
    from pyarrow import compute, types

LEAST_STRING_BYTES = 16
_STRING = pa.large_binary()
_STRINGS = {"string", "large_string", "string_view", "binary", "large_binary", "binary_view"}


def _item_type(stored: Any) -> Any:
    """The same for types that differ harmlessly, and None for one that cannot be fed."""
    stored = stored.value_type if types.is_dictionary(stored) else getattr(stored, "storage_type", stored)
    if str(stored) in _STRINGS or types.is_fixed_size_binary(stored):
        return _STRING
    kinds = types.is_integer, types.is_floating, types.is_boolean, types.is_null
    return stored if any(is_kind(stored) for is_kind in kinds) else None


def _fed_type(item: Any) -> Any:
    """Integers are signed, so that there is a -1 for nulls."""
    if types.is_integer(item):
        return pa.int32() if item.bit_width < 32 or item == pa.int32() else pa.int64()
    return pa.float32() if types.is_floating(item) else item


def _dtype_name(dtype: Any, column: str) -> str:
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
    return choice(name, f'the dtype of "{column}"', ("int64", "float32"))


def _stored_type(file: ParquetFile, name: str) -> Any:
    places = file.schema.get_all_field_indices(name)
    if len(places) > 1:
        raise HetuValueError(f'{file.path} has {len(places)} columns named "{name}"')
    if not places:
        close = difflib.get_close_matches(name, file.schema.names, 1)
        raise HetuValueError(f'{file.path} has no column "{name}"' + (f'. Did you mean "{close[0]}"?' if close else ""))
    return file.schema.field(places[0]).type


def whole(chunks: Any) -> Any:
    """One array, which is no copy if there was only one."""
    return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()


class Column:
    """One column of all files. `null` stands for its nulls, and its numbers become `dtype`, unless those are None."""

    def __init__(self, name: str, files: Sequence[ParquetFile], null: object, dtype: object) -> None:
        self.name = name
        self._asked = None if dtype is None else pa.type_for_alias(_dtype_name(dtype, name))
        self.is_list, item = self._common_type(files)
        if types.is_null(item):
            guess = pa.int64() if isinstance(null, int) or (null is None and self.is_list) else pa.float32()
            item = _STRING if isinstance(null, str | bytes) else guess
        self.item, self.is_string = _fed_type(item), item == _STRING
        self.type = pa.large_list(self.item) if self.is_list else self.item
        default = "" if self.is_string else -1 if types.is_integer(item) else 0
        self._null, self._fills_lists = self._scalar(default if null is None else null, item), null is not None

    def _common_type(self, files: Sequence[ParquetFile]) -> tuple[bool, Any]:
        """Whether it holds lists, and the type of its items. Where all are null, a writer may not have known that."""
        has_lists, common, model = None, pa.null(), ""
        first_with: dict[Any, ParquetFile] = {}
        for file in files:
            first_with.setdefault(_stored_type(file, self.name), file)
        for stored, file in first_with.items():
            is_list = types.is_list(stored) or types.is_large_list(stored) or types.is_fixed_size_list(stored)
            item = _item_type(stored.value_type if is_list else stored)
            found = f"{stored} in {file.path}"
            if item is None:
                raise HetuTypeError(
                    f'the column "{self.name}" is {found}, but only integers, floats, bools, strings and lists of '
                    "those can be fed. Convert it, or leave it out"
                )
            if self._asked is not None and item == _STRING:
                raise HetuTypeError(f'the column "{self.name}" is {found}, but only numbers can be given a dtype')
            item = self._asked or item
            if types.is_null(stored):
                continue
            if has_lists not in (None, is_list) or (item != common and pa.null() not in (item, common)):
                hint = ". dtypes= converts numbers" * (has_lists == is_list and _STRING not in (item, common))
                raise HetuTypeError(f'the column "{self.name}" is {found}, but {model}{hint}')
            if types.is_null(common):
                has_lists, common, model = is_list, item, found
        return bool(has_lists), self._asked or common

    def _scalar(self, value: object, item: Any) -> Any:
        name = f'the value for the nulls of "{self.name}"'
        if self.is_string:
            if not isinstance(value, str | bytes):
                refuse(value, name, "a string")
            return pa.scalar(value, _STRING)
        if not types.is_integer(item):
            return pa.scalar(number(value, name)).cast(self.item, safe=False)
        if item == pa.uint64() and isinstance(value, int | np.uint64) and 2**63 <= int(value) < 2**64:
            value = int(value) - 2**64
        if not -(bound := 2 ** (self.item.bit_width - 1)) <= integer(value, name) < bound:
            raise HetuValueError(f"{name} is {value}, which does not fit in {self.item}")
        return pa.scalar(integer(value, name), self.item)

    def cleaned(self, chunks: Any, file: ParquetFile) -> list[Any]:
        """One file's values as arrays of `type`, without nulls."""
        if not self.is_list:
            return [self._filled(self._cast(chunk, file)) for chunk in chunks.chunks]
        return [self._cleaned_lists(chunk, file) for chunk in chunks.chunks if len(chunk)]

    def _cast(self, items: Any, file: ParquetFile) -> Any:
        items = items.dictionary_decode() if types.is_dictionary(items.type) else getattr(items, "storage", items)
        if types.is_floating(items.type) and types.is_integer(self.item):
            values = items.drop_null().to_numpy()
            exact = (np.floor(values) == values) & (np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1))
            if not exact.all():
                raise HetuValueError(
                    f'the column "{self.name}" of {file.path} has {values[exact.argmin()]}, which is no integer, or '
                    "one too large for a float to hold exactly. Write the column as integers"
                )
        return items if items.type == self.item else items.cast(self.item, safe=False)

    def _filled(self, items: Any) -> Any:
        return items.fill_null(self._null) if items.null_count else items

    def _cleaned_lists(self, lists: Any, file: ParquetFile) -> Any:
        lists = lists.cast(self.type) if types.is_null(lists.type) else lists
        # A null item keeps its place, or a list of ids and one of their weights would go out of step.
        items = self._filled(self._cast(lists.flatten(), file))
        if lists.null_count or types.is_fixed_size_list(lists.type):
            offsets = np.append(0, lists.value_lengths().fill_null(0).to_numpy().cumsum())
        else:
            offsets = np.subtract(stored := lists.offsets.to_numpy(), stored[0], dtype=np.int64)
        if self._fills_lists and lists.null_count:
            absent = lists.is_null().to_numpy(zero_copy_only=False)
            places = np.insert(np.arange(len(items)), offsets[:-1][absent], len(items))
            items = pa.concat_arrays([items, pa.repeat(self._null, 1)]).take(places)
            offsets[1:] += absent.cumsum()
        return pa.LargeListArray.from_arrays(offsets, items)

    def taken(self, array: Any, rows: Any) -> Any:
        """Some rows of a `cleaned` array."""
        if not self.is_list or self.is_string or types.is_boolean(self.item):
            return compute.take(array, rows, boundscheck=False)
        # Arrow gathers a list item by item, but a string in one copy, which is twice as fast.
        items, size = array.values.to_numpy(), self.item.bit_width // 8
        buffers = [None, pa.py_buffer(array.offsets.to_numpy() * size), pa.py_buffer(items)]
        strings = compute.take(pa.Array.from_buffers(_STRING, len(array), buffers), rows, boundscheck=False)
        offsets = np.frombuffer(strings.buffers()[1], np.int64, len(rows) + 1) // size
        values = pa.Array.from_buffers(self.item, offsets[-1], [None, strings.buffers()[2]])
        return pa.LargeListArray.from_arrays(offsets, values)

    def width(self, arrays: Sequence[Any], file: ParquetFile) -> int:
        """What holds the longest string of these `cleaned` arrays."""
        lengths = (compute.binary_length(array.values if self.is_list else array) for array in arrays)
        longest = max((compute.max(each).as_py() or 0 for each in lengths), default=0)
        if longest > MOST_STRING_BYTES:
            raise HetuValueError(
                f'the column "{self.name}" of {file.path} has a string of {longest} bytes, but at most '
                f"{MOST_STRING_BYTES} can be fed"
            )
        return 1 << (max(longest, LEAST_STRING_BYTES) - 1).bit_length()


def _array(items: Any, width: int) -> Array:
    """Numbers as they lie, and strings as the rows of a matrix."""
    if items.type != _STRING:
        return np.asarray(items.to_numpy(zero_copy_only=False))
    if len(items) == 0:
        return np.zeros((0, width), np.uint8)
    # This kernel counts bytes, whatever they are.
    padded = compute.ascii_rpad(items.view(pa.large_string()), width, "\0")
    return np.frombuffer(padded.buffers()[2], np.uint8, len(items) * width).reshape(-1, width)


class Output:
    """One entry of a batch: a column, or with `stacks` a matrix of some."""

    def __init__(self, name: str, columns: Sequence[Column], stacks: bool) -> None:
        self._columns, self._stacks, self.is_bag = columns, stacks, columns[0].is_list
        for column in columns if stacks else ():
            if column.is_list:
                raise HetuTypeError(f'"{name}" cannot stack the column "{column.name}", which holds lists')
            if column.is_string != columns[0].is_string:
                names = f'"{columns[0].name}" and "{column.name}"'
                raise HetuTypeError(f'"{name}" cannot stack the columns {names}, since only one holds strings')
        self._dtype = np.float32 if any(types.is_floating(column.item) for column in columns) else None

    def parts(self, table: Any, cuts: Sequence[int], widths: dict[str, int]) -> list[Iterator[Array]]:
        """For each of its arrays, the batches between the rows `cuts`."""
        width = max(widths.get(column.name, 0) for column in self._columns)
        arrays = [whole(table.column(column.name)) for column in self._columns]
        if self.is_bag:
            offsets, items = arrays[0].offsets.to_numpy(), _array(arrays[0].flatten(), width)
            edges = (offsets[cuts] - offsets[0]).tolist()
            return [_slices(items, edges), (offsets[low:high] - offsets[low] for low, high in pairwise(cuts))]
        values = [_array(array, width) for array in arrays]
        return [_slices(np.stack(values, 1, dtype=self._dtype, casting="unsafe") if self._stacks else values[0], cuts)]


def _slices(array: Array, cuts: Sequence[int]) -> Iterator[Array]:
    return (array[low:high] for low, high in pairwise(cuts))
