"""Giving a closed model's memory back to the system."""

import ctypes
import gc
import platform


def release() -> None:
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # it keeps freed weights, in pieces too small for the next model
        ctypes.CDLL(None).malloc_trim(0)
