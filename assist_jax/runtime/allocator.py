"""Keeps the C library from handing a step's scratch memory back to the kernel after every step."""

import ctypes
import os
import platform
import re
import sys

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"


def restart_without_thread_cache() -> None:
    """Starts a command again with glibc's cache of small blocks off, which only the environment can ask for.

    The cache pins the scraps beside each freed scratch buffer, so the next one never fits, and the heap grows with
    every step. A program that only calls a command, and one whose user has set GLIBC_TUNABLES, is left as it is.
    """
    is_command = re.match(r"-m assist_jax\b|[^-].*\bassist-jax( |$)", " ".join(sys.orig_argv[1:3]))
    if is_command and platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"GLIBC_TUNABLES": _NO_THREAD_CACHE}
        )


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
