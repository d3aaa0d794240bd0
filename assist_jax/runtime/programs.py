"""Keeps traced programs in the user's cache folder, so that a later process need not build and trace the network.

JAX's own cache spares only the compilation, and tracing a small model takes longer than reading that cache.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import flax
import jax
import jaxlib

from assist_jax.storage import cache_folder, digest, file_digest, replacing

Value = TypeVar("Value")


def kept(build: Callable[[], Value], *key: Any) -> Value:
    """Returns what `build` gave for this `key` under the same code and libraries, or else calls it and keeps that.

    The cache is only a saving, so a file that cannot be read or written is passed over.
    """
    path = cache_folder() / "programs" / digest(_code(), jax.config.read("jax_enable_x64"), repr(key))
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        stored: Value = pickle.loads(path.read_bytes())
        return stored
    value = build()
    with suppress(OSError), replacing(path) as draft:
        draft.write_bytes(pickle.dumps(value))
    return value


@lru_cache(maxsize=8)
def kept_program(make: Callable[..., Any], platform: str, *settings: Any) -> Any:
    """Returns a jitted function that equals `make(*settings)`, which is called only for shapes that are not kept yet.

    Args:
        make: A function of this package that returns a jitted function of arrays.
        platform: The kind of the one device that it will run on.
        *settings: All that decides the program. Their `repr` must tell different ones apart.
    """

    @jax.jit
    def program(*arguments: Any) -> Any:
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arguments)

        def trace() -> Any:
            exported = jax.export.export(make(*settings), platforms=[platform])(*shapes)
            return replace(exported, _get_vjp=None)  # A closure, which cannot be stored, and no gradient is taken.

        return kept(trace, make.__module__, make.__qualname__, platform, settings, shapes).call(*arguments)

    return program


@cache
def _code() -> str:
    sources = [file_digest(path) for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return digest(sources, sys.version, jax.__version__, jaxlib.__version__, flax.__version__)
