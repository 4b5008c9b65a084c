"""Python files that add signals, models, strategies or GUARD terminals.

Only the environment can name them. A run folder or a server never makes a machine run a file.
"""

import hashlib
import os
import runpy
import threading
from pathlib import Path

from fedrec.errors import FedrecError

VARIABLE = "FEDREC_PLUGINS"
# TensorFlow reads this when it is imported, which a plug-in may do first.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
_lock = threading.RLock()
_loaded: set[Path] = set()
defined: dict[str, object] = {}  # the files' names, among which are Flower's strategies and mods


def require_tensorflow() -> None:
    if (backend := os.environ.get("KERAS_BACKEND") or "tensorflow") != "tensorflow":
        raise FedrecError(f"KERAS_BACKEND is {backend}, and fedrec needs TensorFlow. Unset it.")


def load_plugins() -> None:
    with _lock:
        for name in filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)):
            if not Path(name).is_file():
                raise FedrecError(f"{VARIABLE} names {name}, which is not a file.")
            if (path := Path(name).resolve()) not in _loaded:
                _loaded.add(path)
                try:
                    defined.update(runpy.run_path(name))
                except ModuleNotFoundError:  # perhaps of the backend, as the file imports Keras
                    require_tensorflow()
                    raise


def plugins_digest() -> str:
    """For a cache of results, which an edited plug-in makes stale."""
    load_plugins()
    names = filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))
    return hashlib.sha256(b"".join(Path(name).read_bytes() for name in names)).hexdigest()
