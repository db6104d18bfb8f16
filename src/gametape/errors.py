"""The error type for problems that users can correct, and translations into it."""

import errno
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# PyTorch raises a plain RuntimeError when host memory runs out.
_NO_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory")


class GametapeError(Exception):
    """Invalid input or settings. Commands print its message without a traceback."""


@contextmanager
def translate_out_of_memory(advice: str) -> Iterator[None]:
    """Convert a GPU or host out-of-memory error to a `GametapeError` that includes `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
            raise
        raise GametapeError(f"out of memory; {advice}") from error


@contextmanager
def translate_disk_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise GametapeError(f"the disk is full; free some space and run again ({error})") from error


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exit with the message of a `GametapeError`, or with status 130 on Ctrl-C."""
    try:
        with translate_disk_full():
            yield
    except GametapeError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
