"""What a task may receive. A node runs these before a request meets its data or a kernel.

No check reads the node's data, so a refusal says nothing about it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedrec import limits
from fedrec.compute.arrays import Array, Arrays
from fedrec.compute.pair_tables import triangle_size
from fedrec.errors import FedrecError
from fedrec.federation.packing import Packing
from fedrec.federation.protocol import BadRequest, Packet, Shapes
from fedrec.settings import Settings

LARGEST = 1e15  # far above any real value, and its square is still a single-precision number
ITEMS = -1  # in a shape: the catalogue's length. None is any length.
BY_ITEM = ("counts", "degrees", "inward", "basis", "activity", "again", "sums", "item_similarities")
Shape = tuple[int | None, ...]


class Known(NamedTuple):
    """What is public of the run."""

    items: int
    settings: Settings
    check_model: "Check"


Check = Callable[[Packet, Known], None]


def require(holds: object, name: str) -> None:
    if not holds:
        raise BadRequest(f"its {name!r} is missing, or has the wrong shape or range")


def array_of(arrays: Arrays, name: str, kinds: str, shape: Shape, known: Known) -> Array:
    wanted = [known.items if size == ITEMS else size for size in shape]
    require(
        name in arrays and arrays[name].dtype.kind in kinds and arrays[name].ndim == len(shape),
        name,
    )
    require(
        all(size in (None, found) for size, found in zip(wanted, arrays[name].shape, strict=True)),
        name,
    )
    return arrays[name]


def floats(name: str, *shape: int | None, low: float = -math.inf) -> Check:
    def check(request: Packet, known: Known) -> None:
        require(
            array_of(request.arrays, name, "f", shape, known).min(initial=math.inf) >= low, name
        )

    return check


def item_rows(name: str, *shape: int | None, pad: int = 0) -> Check:
    """Places in the catalogue. `pad` is -1 if that stands for none, or 1 if the next place does."""

    def check(request: Packet, known: Known) -> None:
        rows = array_of(request.arrays, name, "iu", shape, known)
        require(
            rows.min(initial=0) >= min(pad, 0) and rows.max(initial=0) < known.items + max(pad, 0),
            name,
        )

    return check


def number(
    name: str, low: float = -LARGEST, high: float = LARGEST, kind: Any = int | float
) -> Check:
    def check(request: Packet, known: Known) -> None:
        require(isinstance(value := request.config.get(name), kind) and low <= value <= high, name)

    return check


def texts(name: str) -> Check:
    def check(request: Packet, known: Known) -> None:
        value = request.config.get(name)
        require(isinstance(value, list) and all(isinstance(each, str) for each in value), name)

    return check


def item_count(request: Packet, known: Known) -> None:
    number("items", known.items, known.items, int)(request, known)


def core(request: Packet, known: Known) -> None:
    item_rows("core", None)(request, known)
    require(len(np.unique(rows := request.arrays["core"])) == len(rows), "core")


def sparse_cells(request: Packet, known: Known) -> None:
    item_rows("partners", None)(request, known)
    starts = array_of(request.arrays, "starts", "i", (known.items + 1,), known)
    whole = starts[0] == 0 and starts[-1] == len(request.arrays["partners"])
    require(whole and (starts[1:] >= starts[:-1]).all(), "starts")


def model(request: Packet, known: Known) -> None:
    """The weights of the run's own model."""
    known.check_model(request, known)


def tables(request: Packet, known: Known) -> None:
    """Arrays that go by the names in docs/run-folder.md: a published file, or what a plug-in's
    task receives if it declares nothing."""
    if "model" in request.arrays:
        model(request, known)
    groups: dict[str, Arrays] = {}
    for key, array in request.arrays.items():
        groups.setdefault(key.rpartition("/")[0], {})[key.rpartition("/")[2]] = array
    for arrays in groups.values():
        group = Packet(arrays=arrays)
        for name, check in (("item_factors", model), ("core", core), ("starts", sparse_cells)):
            if name in arrays:
                check(group, known)
        for name in arrays.keys() & {"near", "item_neighbours"}:
            item_rows(name, ITEMS, None, pad=-1 if name == "near" else 1)(group, known)
        for name in arrays.keys() & BY_ITEM:
            require(arrays[name].shape[:1] == (known.items,), name)
        size, cells = (len(arrays.get(name, ())) for name in ("core", "partners"))
        for name in (
            arrays.keys() & {"table", "one step", "two steps"} if "starts" in arrays else ()
        ):
            array_of(arrays, name, "fi" if name == "table" else "f", (cells,), known)
        for name in arrays.keys() & {"dense", "ease", "distances"} if "core" in arrays else ():
            require(arrays[name].shape in ((size, size), (triangle_size(size),)), name)
        if {"core", "units"} <= arrays.keys():
            floats("units", size)(group, known)
        for name in arrays.keys() & {"table_units", "basis_units"}:
            floats(name, ITEMS)(group, known)


def _is_finite(value: object) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


def check_request(request: Packet, known: Known, declared: Sequence[Check]) -> None:
    require(_is_finite(request.config), "config")
    for name, array in request.arrays.items():
        plain = array.dtype.kind in "iubU" or array.dtype in (np.float32, np.float64)
        require(plain and array.dtype.isnative, name)
        if array.dtype.kind == "f" and array.size:
            require(-LARGEST < array.min() <= array.max() < LARGEST, name)
    for check in declared:
        check(request, known)


def checked_shapes(shapes_of: Callable[[Packet], Shapes], request: Packet) -> Shapes:
    try:
        shapes, packing = shapes_of(request), Packing.of(request)
        require(packing.bits in range(2, 17) and packing.bounds.keys() <= shapes.keys(), "packing")
        require(
            all(b is None or 1 / LARGEST < b < LARGEST for b in packing.bounds.values()), "packing"
        )
        require(min((size for shape in shapes.values() for size in shape), default=0) >= 0, "shape")
    except (KeyError, TypeError, ValueError, AttributeError, FedrecError):
        raise BadRequest("it does not say what to upload") from None
    require(4 * sum(map(math.prod, shapes.values())) <= limits.MESSAGE_BYTES, "size")
    return shapes
