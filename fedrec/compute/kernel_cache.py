"""Compiled kernels, kept by content and not by path, since `flwr run` unpacks its code anew."""

import hashlib
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from numba.core import caching

VECTORS = Path(__file__).with_name("simd.py").read_bytes()  # any kernel may build these in


def content_key(function: Any) -> str:
    """Of its file, and of what that takes from others and Numba builds in: kernels and numbers."""
    digest = hashlib.sha256(Path(inspect.getfile(function)).read_bytes() + VECTORS)
    for name, value in function.__globals__.items():
        if hasattr(value, "content_key") and value.__module__ != function.__module__:
            digest.update(value.content_key.encode())
        elif isinstance(value, int | float):
            digest.update(f"{name}={value}".encode())
    return digest.hexdigest()[:20]


class _Locator(caching._SourceFileBackedLocatorMixin, caching._CacheLocator):  # type: ignore[misc]
    def __init__(self, function: Any, file: str) -> None:
        self._py_file, self._lineno = file, function.__code__.co_firstlineno
        self._key = content_key(function)

    def get_cache_path(self) -> str:
        root = os.environ.get("NUMBA_CACHE_DIR") or Path(sys.prefix, "var", "cache", "fedrec")
        return os.path.join(root, self._key)

    def get_source_stamp(self) -> str:
        return self._key


class _Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
    # Where the environment is read-only, Numba's own places follow.
    _locator_classes = (_Locator, *caching.CacheImpl._locator_classes)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Files


def enable_caching(compiled: Any) -> None:
    compiled.content_key = content_key(compiled.py_func)
    compiled._cache = _Cache(compiled.py_func)
