"""What server and clients say to each other, apart from how Flower carries it."""

import hashlib
import json
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays, aligned_copy, blocks
from fedrec.errors import FedrecError

# Raise it when a request, an upload or a setting changes in form or meaning.
PROTOCOL = 2
Shapes = dict[str, tuple[int, ...]]
ROWS = "@rows"
# In a plain Flower message, the config's key for our request: its config, layout and payload.
ENVELOPE = "fedrec"
ALIGNMENT = 64
# Up to this size a payload goes inside its message's one record, which saves Flower several
# requests.
INLINE_BYTES = 2**22
COPIED_BYTES = 2**24  # a larger payload is used where it lies, read-only


class BadUpload(FedrecError):
    """An upload that may not enter a sum."""


class BadRequest(FedrecError):
    """A request that is not what its task declares. The message never depends on the data."""


@dataclass(frozen=True)
class Packet:
    """A request or a reply. `packet[name]` reads its config."""

    config: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.config[name]

    def digest(self, *names: str) -> str:
        """Of these arrays and keys, for a cache that is made from them."""
        config = {name: self.config.get(name) for name in names}
        return digest_of(config, {n: self.arrays[n] for n in names if n in self.arrays})[:16]


def digest_of(config: object, arrays: Arrays | None = None) -> str:
    ordered = sorted((arrays or {}).items())
    layout = [(name, array.dtype.str, array.shape) for name, array in ordered]
    digest = hashlib.sha256(json.dumps([config, layout], sort_keys=True).encode())
    for _, array in ordered:
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


class Serialised(dict[str, Array]):
    """Arrays that lie in their own message, so that a large model is not held twice."""

    def __init__(self, arrays: Arrays) -> None:
        self.message = serialise(arrays)
        super().__init__(_views(self.message[0], np.frombuffer(self.message[1], np.uint8)))


def serialise(arrays: Arrays) -> tuple[str, bytes]:
    """A JSON layout and one buffer. A Flower Array for each table cost more than training it."""
    if isinstance(arrays, Serialised):
        return arrays.message
    layout = []
    pieces: list[Any] = []
    for name, array in arrays.items():
        layout.append((name, array.dtype.str, array.shape))
        pieces += [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data]
        pieces += [bytes(-array.nbytes % ALIGNMENT)]
    return json.dumps(layout), b"".join(pieces)


def deserialise(layout: str, payload: bytes) -> Arrays:
    """Raises ValueError or TypeError if the two do not fit."""
    buffer = np.frombuffer(payload, np.uint8)
    return _views(layout, aligned_copy(buffer) if len(payload) <= COPIED_BYTES else buffer)


def _views(layout: str, buffer: Array) -> Arrays:
    arrays, start = {}, 0
    for name, kind, shape in json.loads(layout):
        size = math.prod(shape) * np.dtype(kind).itemsize
        arrays[name] = buffer[start : start + size].view(kind).reshape(shape)
        start += size + -size % ALIGNMENT
    return arrays


def unpack(content: Any) -> Packet:
    """From the content of a Flower message."""
    text = content["text"]
    payload = text["payload"] if "payload" in text else content["arrays"]["payload"].data
    return Packet(dict(json.loads(text["config"])), deserialise(text["layout"], payload))


def require_finite(name: str, array: Array) -> None:
    with np.errstate(all="ignore"):  # one pass, and no array of flags
        finite = array.dtype.kind == "f" and np.isfinite(array.sum())
    if not finite:
        raise BadUpload(
            f"{name} holds NaN or infinity; if training diverged, lower --learning-rate"
        )


def without_empty_rows(upload: Arrays) -> Arrays:
    """A small client touches few items, and need not send the zeros of the rest."""
    lean = dict(upload)
    for name, array in upload.items():
        if name + ROWS in upload:
            continue
        # The first column tells cheaply whether a closer look can pay.
        if array.ndim == 2 and array.size > 1000 and np.mean(array[:, 0] != 0) < 0.6:
            rows = np.flatnonzero(array.any(axis=1)).astype(np.int32)
            lean |= {name: array[rows], name + ROWS: rows}
    return lean


def check_upload(upload: Arrays, shapes: Shapes) -> None:
    names = {name.removesuffix(ROWS) for name in upload}
    if names != set(shapes) or not names <= set(upload):
        raise BadUpload(f"it holds {sorted(upload)}, not {sorted(shapes)}")
    for name, shape in shapes.items():
        if (rows := upload.get(name + ROWS)) is not None:
            ordered = rows.dtype == np.int32 and rows.ndim == 1 and (np.diff(rows) > 0).all()
            if not ordered or (rows < 0).any() or (rows >= shape[0]).any():
                raise BadUpload(f"{name} names rows that do not exist")
            shape = (len(rows), *shape[1:])
        if upload[name].shape != shape:
            raise BadUpload(f"{name} has the shape {upload[name].shape}, not {shape}")
        require_finite(name, upload[name])


def with_empty_rows(upload: Arrays, shapes: Shapes) -> Arrays:
    partial = {name: shape for name, shape in shapes.items() if name + ROWS in upload}
    filled: Arrays = {}
    add_upload(filled, upload, partial)
    return {name: array for name, array in upload.items() if name in shapes} | filled


def add_upload(total: Arrays, upload: Arrays, shapes: Shapes) -> None:
    for name, shape in shapes.items():
        if name not in total:
            total[name] = np.zeros(shape, np.result_type(upload[name], np.float32))
        if name + ROWS in upload:
            for span in blocks(len(upload[name]), 4096):  # indexing makes copies
                total[name][upload[name + ROWS][span]] += upload[name][span]
        else:
            total[name] += upload[name]
