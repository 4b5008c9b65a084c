"""Files that are either whole or absent, and that name themselves when they are damaged."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.compute.parallel import PYTHON_PARSER
from fedrec.errors import FedrecError, WriteFailed


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A stream whose content takes the place of `path` once all of it is on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise WriteFailed(
            f"Cannot write {path}: {error.strerror}. What was saved before is intact; "
            "once that is put right, --resume carries an unfinished run on."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str, mode: int = 0o666) -> None:
    with replacing(path, mode) as stream:
        stream.write(text.encode())


def write_json(path: Path, content: Any, mode: int = 0o666, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n", mode)


def write_arrays(
    path: Path, arrays: Mapping[str, Any], mode: int = 0o666, compressed: bool = False
) -> None:
    with replacing(path, mode) as stream:
        (np.savez_compressed if compressed else np.savez)(stream, allow_pickle=False, **arrays)


def copy_file(source: Path, target: Path, mode: int = 0o666) -> None:
    """Files are replaced and never changed, so a hard link is as good as a copy."""
    link = target.with_name(f".{target.name}.partial")
    try:
        link.unlink(missing_ok=True)
        link.hardlink_to(source)
        link.replace(target)
        link.unlink(missing_ok=True)  # it stays if both were one file already
    except OSError:
        with replacing(target, mode) as stream, source.open("rb") as old:
            shutil.copyfileobj(old, stream, 2**20)


def damaged(path: Path, cause: object) -> FedrecError:
    return FedrecError(f"{path} is damaged ({cause}). Restore it from a copy, or train again.")


class Stored(dict[str, Any]):
    """A file's entries. A missing one is reported as damage to that file."""

    def __init__(self, path: Path, entries: Mapping[str, Any]) -> None:
        super().__init__(entries)
        self.path = path

    def __missing__(self, key: str) -> Any:
        raise damaged(self.path, f"it has no entry {key!r}")


@contextmanager
def _reading(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as stream:
            yield stream
    except FileNotFoundError:
        raise FedrecError(
            f"{path} is missing. `experiment --resume --out RUN` finishes a run or mends it."
        ) from None
    except PermissionError:
        raise FedrecError(f"{path} is readable by its owner only.") from None
    except Exception as error:  # zip, NumPy and JSON each have several ways to say "corrupt"
        raise damaged(path, error) from error


def read_json(path: Path) -> Stored:
    with _reading(path) as stream:
        content = json.load(stream, object_hook=lambda entries: Stored(path, entries))
        if not isinstance(content, Stored):
            raise ValueError("it is not a JSON object")
        return content


def read_arrays(path: Path, only: str | None = None) -> dict[str, Array]:
    with _reading(path) as stream, np.load(stream, allow_pickle=False) as archive:
        arrays = Stored(path, {})
        for name in [only] if only else archive.files:
            with PYTHON_PARSER:  # NumPy parses each array's header as Python
                arrays[name] = archive[name]
        return arrays
