"""What server and clients say to each other, apart from how Flower carries it."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedrec.arrays import Array, Arrays, aligned_copy
from fedrec.errors import FedrecError

Shapes = dict[str, tuple[int, ...]]
ROWS = "@rows"
ALIGNMENT = 64


class BadUpload(FedrecError):
    """An upload that may not enter a sum."""


@dataclass(frozen=True)
class Packet:
    facts: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)


def serialise(arrays: Arrays) -> tuple[str, bytes]:
    """A JSON layout and one buffer. A Flower Array for each table cost more than training it."""
    layout = []
    pieces: list[Any] = []
    for name, array in arrays.items():
        layout.append((name, array.dtype.str, array.shape))
        pieces += [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data]
        pieces += [bytes(-array.nbytes % ALIGNMENT)]
    return json.dumps(layout), b"".join(pieces)


def deserialise(layout: str, payload: bytes) -> Arrays:
    """Raises ValueError or TypeError if the two do not fit."""
    buffer, arrays, start = aligned_copy(np.frombuffer(payload, np.uint8)), {}, 0
    for name, kind, shape in json.loads(layout):
        size = math.prod(shape) * np.dtype(kind).itemsize
        arrays[name] = buffer[start : start + size].view(kind).reshape(shape)
        start += size + -size % ALIGNMENT
    return arrays


def require_finite(name: str, array: Array) -> None:
    if array.dtype.kind != "f" or not np.isfinite(array).all():
        raise BadUpload(
            f"{name} holds NaN or infinity; if training diverged, lower --learning-rate"
        )


def without_empty_rows(upload: Arrays) -> Arrays:
    """A small client touches few items, and need not send the zeros of the rest."""
    lean = {}
    for name, array in upload.items():
        lean[name] = array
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


def add_upload(total: Arrays, upload: Arrays, shapes: Shapes) -> None:
    for name, shape in shapes.items():
        if name not in total:
            total[name] = np.zeros(shape, np.result_type(upload[name], np.float32))
        if name + ROWS in upload:
            total[name][upload[name + ROWS]] += upload[name]
        else:
            total[name] += upload[name]
