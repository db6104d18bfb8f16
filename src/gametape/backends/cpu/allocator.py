"""Configures glibc to retain the memory that one training step frees, for reuse in the next."""

import ctypes
import platform

# Parameter numbers of `mallopt`, from malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MMAP_THRESHOLD_BYTES = 2**25  # the maximum that glibc allows
TRIM_THRESHOLD_BYTES = 2**30


def retain_freed_memory() -> None:
    """By default glibc unmaps freed activations, and reallocation costs a page fault per 4 KB."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
