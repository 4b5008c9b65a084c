"""How many bits an upload's numbers take, in the clear and under masks.

A request's "packing" gives `bits`, and names the arrays that may be rounded to them, each with a
bound on one client's values. Only masks need the bound; without one, a masked array stays exact.
"""

import math
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.compute.parallel import kernel
from fedrec.federation.protocol import ROWS, BadUpload, Packet, Shapes

FRACTION_BITS = 24  # of an exact value under masks
STEP = "@step"
HALF, HALF_RANGE = 16, 2.0**14
BIAS_GAP = (127 - 15) << 23  # between the exponents of single and of half precision
EXACT_CELLS = 2**16  # a smaller table is not worth rounding


@kernel
def _to_halves(values: Array, factor: np.float32, halves: Array) -> None:
    """IEEE half precision without its subnormal numbers. NumPy's own cast is slow."""
    for n in range(len(values)):
        word = np.float32(values[n] * factor).view(np.int32)
        size = np.int32((word & 0x7FFFFFFF) + 0x1000 - BIAS_GAP) >> 13
        halves[n] = (word >> 16) & 0x8000 | size if size >= 0x400 else 0


@kernel
def _from_halves(halves: Array, step: np.float32, values: Array) -> None:
    for n in range(len(halves)):
        size = halves[n] & 0x7FFF
        word = (halves[n] & 0x8000) << 16 | (size << 13) + BIAS_GAP if size else 0
        values[n] = np.uint32(word).view(np.float32) * step


def in_halves(cells: int, /, **bounds: float | None) -> dict[str, Any]:
    """The packing of a large table whose sum needs three digits."""
    return {"bits": HALF, "bounds": bounds if cells > EXACT_CELLS else {}}


@dataclass(frozen=True)
class Packing:
    bits: int = HALF
    bounds: dict[str, float | None] = field(default_factory=dict)
    seed: int | None = None  # with one, rounding is stochastic, and so has no bias

    @classmethod
    def of(cls, request: Packet) -> "Packing":
        return cls(**request.config.get("packing", {}))

    def rounded(self, values: Array, client: int, name: str) -> Array:
        if self.seed is None:
            return np.asarray(np.rint(values))
        random = np.random.default_rng([self.seed, client, *name.encode()])
        return np.asarray(np.floor(values + random.random(values.shape, np.float32)))

    @property
    def _levels(self) -> int:
        return int(2 ** (self.bits - 1) - 1)

    def packed(self, upload: Arrays, client: int) -> Arrays:
        """In the clear, each client scales an array by its own largest value."""
        packed = dict(upload)
        for name in self.bounds:
            largest = max(upload[name].max(initial=0), -upload[name].min(initial=0), 1e-20)
            step = np.float32(largest / (HALF_RANGE if self.bits == HALF else self._levels))
            packed[name + STEP] = np.array([step])
            values = np.ascontiguousarray(upload[name], np.float32)
            if self.bits == HALF:
                packed[name] = np.empty(values.size, np.float16)  # NumPy asks for huge pages
                _to_halves(values.ravel(), 1 / step, packed[name].view(np.uint16))
                continue
            values = values / step
            codes = (self.rounded(values, client, name) + self._levels).clip(0, 2 * self._levels)
            if self.bits == 8:
                packed[name] = codes.astype(np.uint8).ravel()
            else:
                digits = np.unpackbits(codes.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)
                packed[name] = np.packbits(digits[:, -self.bits :])
        return packed

    def unpacked(self, packed: Arrays, shapes: Shapes) -> Arrays:
        upload = dict(packed)
        try:
            for name in self.bounds:
                values, shape = upload[name], shapes[name]
                if name + ROWS in upload:
                    shape = len(upload[name + ROWS]), *shape[1:]
                step = np.float32(upload.pop(name + STEP).item())
                if self.bits == HALF:
                    halves = values.ravel().view(np.uint16)
                    _from_halves(halves, step, floats := np.empty(len(halves), np.float32))
                    upload[name] = floats.reshape(shape)
                    continue
                if self.bits != 8:
                    digits = np.unpackbits(values)[: math.prod(shape) * self.bits]
                    values = digits.reshape(-1, self.bits) @ 2 ** np.arange(self.bits)[::-1]
                codes = values.astype(np.float32).reshape(shape)
                upload[name] = (codes - np.float32(self._levels)) * step
        except (KeyError, ValueError, TypeError):
            raise BadUpload("its upload is not packed as was asked") from None
        return upload


class FixedPoint:
    """An upload as one vector of integers modulo 2^64, in which no sum of `clients` can wrap.

    The first is a check, which stays 0 unless an upload is `spoilt`.
    Rounded arrays come last. Only their low bytes are sent, which hold all of their sum.
    """

    def __init__(self, shapes: Shapes, packing: Packing, clients: int) -> None:
        self.shapes, self.packing, self.clients = shapes, packing, clients
        self.width = math.ceil((packing.bits + math.log2(clients)) / 8)
        self.largest = 2 ** (8 * self.width - 1) // clients - 1
        self.steps = {name: b / self.largest for name, b in packing.bounds.items() if b}
        self.names = sorted(shapes, key=lambda name: (name in self.steps, name))
        self.size = 1 + sum(map(math.prod, shapes.values()))
        self.exact = self.size - sum(math.prod(shapes[name]) for name in self.steps)

    def encoded(self, upload: Arrays, client: int) -> Array:
        bound, parts = 2.0 ** (62 - FRACTION_BITS) / self.clients, [np.zeros(1, np.int64)]
        for name in self.names:
            values = upload[name].ravel()
            if name in self.steps:
                codes = self.packing.rounded(values / self.steps[name], client, name)
                parts.append(codes.astype(np.int64).clip(-self.largest, self.largest))
                continue
            if values.size and not -bound < values.min() <= values.max() < bound:
                raise BadUpload(f"{name} is outside the secure range of ±{bound:.3g}")
            # Scaling by a power of two is exact, in either width of float.
            parts.append(np.rint(values * 2.0**FRACTION_BITS).astype(np.int64))
        return np.concatenate(parts).view(np.uint64)

    def spoilt(self) -> Array:
        """In place of an upload that failed. Zeros would show the server the others' sum."""
        return np.frombuffer(bytearray(os.urandom(8 * self.size)), np.uint64)

    def _low_bytes(self, vector: Array) -> Array:
        return vector[self.exact :].view(np.uint8).reshape(-1, 8)[:, : self.width]

    def sent(self, vector: Array) -> Arrays:
        low = {"masked_low": np.ascontiguousarray(self._low_bytes(vector))} if self.steps else {}
        return {"masked": vector[: self.exact]} | low

    def received(self, arrays: Arrays) -> Array:
        vector = np.zeros(self.size, np.uint64)
        places = {"masked": vector[: self.exact]}
        places |= {"masked_low": self._low_bytes(vector)} if self.steps else {}
        for name, place in places.items():
            if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (
                place.shape,
                place.dtype,
            ):
                raise BadUpload("its masked upload has the wrong shape")
            place[...] = arrays[name]
        return vector

    def decoded(self, total: Array) -> Arrays:
        sums, start, spare = {}, 1, 64 - 8 * self.width
        for name in self.names:
            codes = total[start : (start := start + math.prod(self.shapes[name]))].view(np.int64)
            if name in self.steps:
                values = (codes << spare >> spare) * self.steps[name]
            else:
                values = codes / 2.0**FRACTION_BITS
            sums[name] = values.reshape(self.shapes[name])
        return sums
