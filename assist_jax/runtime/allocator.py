"""Keeps the C library from handing a step's scratch memory back to the kernel after every step."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Tells glibc to keep freed memory for reuse. With another C library it does nothing.

    On a CPU, XLA allocates its scratch buffer anew in each step, and glibc would page-fault all of it in again. This
    changes the whole process, so only the commands call it, and they do so before JAX starts its threads.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    mallopt(_M_ARENA_MAX, 1)  # Only the main arena can hold on to large blocks.


def release_freed_memory() -> None:
    """Returns the freed memory that glibc has kept so far to the operating system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
