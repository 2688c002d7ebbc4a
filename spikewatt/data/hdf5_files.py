"""Opening users' HDF5 files, and checking an array in one before it is read."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spikewatt import limits
from spikewatt.data.recording import cut_short
from spikewatt.errors import UserError, blame

SUFFIXES = (".hdf5", ".h5")
_PROPHESEE_FILTER = 0x8ECF


@contextlib.contextmanager
def opened(path: Path, way_out: str) -> Iterator[Any]:
    import h5py

    with blame(f"{path} cannot be read", way_out):
        try:
            file = h5py.File(path)
        except OSError as error:
            if "truncated file" in str(error):
                raise cut_short(path, "it ends before the size that it states") from error
            raise
        with file:
            yield file


def _require_filters(path: Path, array: Any) -> None:
    """DSEC packs its arrays with Blosc, and Prophesee with a codec of its own. Both are plug-ins to HDF5."""
    from h5py import h5z

    pipeline = array.id.get_create_plist()
    for number, *_ in map(pipeline.get_filter, range(pipeline.get_nfilters())):
        if h5z.filter_avail(number):
            continue
        if number == _PROPHESEE_FILTER:
            raise UserError(
                f"{path} is packed with Prophesee's ECF codec. Set HDF5_PLUGIN_PATH to the folder of that "
                "plug-in, which comes with Metavision and OpenEB, or give the recording as RAW or DAT."
            )
        try:
            import hdf5plugin  # noqa: F401  # importing it registers its filters
        except ImportError:
            raise UserError(
                f"Reading {path} needs hdf5plugin. Run: pip install 'spikewatt[cameras]'"
            ) from None
        if not h5z.filter_avail(number):
            raise UserError(f"{path} is packed with the unknown HDF5 filter {number}. Save it with gzip.")


def checked(path: Path, array: Any, row_shape: tuple[int, ...], most_rows: int) -> Any:
    """The array, if it lies in the file itself, has rows of that shape, and is within the limits."""
    if not array.shape or array.shape[1:] != row_shape or array.external or array.is_virtual:
        shape = ", ".join(map(str, ("N", *row_shape)))
        raise UserError(f"{array.name} in {path} is not a plain array of [{shape}]. Check the file.")
    limits.check(f"Rows of {array.name} in {path}", len(array), most_rows)
    limits.check(f"Bytes in a value of {array.name} in {path}", array.dtype.itemsize, 1024)
    limits.check_packing(path, array.nbytes)
    _require_filters(path, array)
    return array
