"""Telling glibc when to keep freed memory, and when to give it back to the system."""

import ctypes
import gc
import platform

_GLIBC = platform.libc_ver()[0] == "glibc"
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # mallopt's names


def reuse() -> None:
    """Until `release`. Otherwise each step's logits get new pages, which costs a fifth of the step."""
    _set({_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1})


def release() -> None:
    gc.collect()
    _set({_MMAP_MAX: 65536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26})  # where its own tuning ends up
    if _GLIBC:  # it keeps freed weights, in pieces too small for the next model
        ctypes.CDLL(None).malloc_trim(0)


def _set(options: dict[int, int]) -> None:
    for option in options.items() if _GLIBC else ():
        ctypes.CDLL(None).mallopt(*option)
