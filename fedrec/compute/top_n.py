"""From scores to lists."""

from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.compute.parallel import in_parallel, kernel, subroutine

BLOCK_CELLS = 2**24  # the most scores, users times items, that exist at a time
STRIDE, LANES = 32, 4
CELLS_A_TASK = 2**21


@subroutine
def _sink(scores: Array, heap: Array, size: int, item: int) -> None:
    """Put an item in the place of the heap's root, which is its worst.

    The later item loses a tie.
    """
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            left, right = heap[child], heap[child + 1]
            child += (scores[right] < scores[left]) | (
                (scores[right] == scores[left]) & (right > left)
            )
        worst = heap[child]
        if scores[item] < scores[worst] or (scores[item] == scores[worst] and item > worst):
            break
        heap[place], place = worst, child
    heap[place] = item


@subroutine
def _first_bar(scores: Array, is_open: Array, wanted: int) -> np.float32:
    """A score that this many open items exceed. Starting from it saves most of a long list's work.

    The items are dealt into lanes, and the best of each lane is one such item.
    """
    if wanted < STRIDE or len(scores) < 2 * LANES * wanted:
        return np.float32(-np.inf)
    lanes = np.empty(LANES * wanted, np.float32)
    for lane in range(len(lanes)):
        lanes[lane] = -np.inf
    for first in range(0, len(scores) - len(lanes) + 1, len(lanes)):
        part, marks = scores[first:], is_open[first:]
        for lane in range(len(lanes)):
            lanes[lane] = part[lane] if marks[lane] & (part[lane] > lanes[lane]) else lanes[lane]
    low, high = np.float32(-np.inf), np.float32(np.inf)
    for trial in lanes:  # a bisection on values that occur: the highest that enough lanes exceed
        if low < trial < high:
            above = np.int32(0)
            for value in lanes:
                above += np.int32(value > trial)
            low, high = (trial, high) if above >= wanted else (low, trial)
    return low


@subroutine
def fill_with_best(scores: Array, is_open: Array, heap: Array) -> int:
    """Put the best open items into `heap`, best first. Returns how many there are."""
    size, bar = 0, _first_bar(scores, is_open, len(heap))
    for first in range(0, len(scores), STRIDE):
        part, above = scores[first : first + STRIDE], np.int32(0)
        for offset in range(len(part)):  # this loop is vectorised, and most parts end here
            above += np.int32(part[offset] > bar)
        for item in range(first, first + len(part) if above else first):
            if not (scores[item] > bar and is_open[item]):
                continue
            if size == len(heap):
                _sink(scores, heap, size, item)
            else:
                place, size = size, size + 1
                while place and scores[item] <= scores[heap[(place - 1) // 2]]:
                    heap[place], place = heap[(place - 1) // 2], (place - 1) // 2
                heap[place] = item
            if size == len(heap):
                bar = scores[heap[0]]
    for last in range(size - 1, 0, -1):
        worst = heap[0]
        _sink(scores, heap, last, np.int64(heap[last]))  # type: ignore[arg-type]
        heap[last] = worst
    return size


@kernel
def _top(scores: Array, starts: Array, excluded: Array, preferred: Array, lists: Array) -> None:
    is_open = np.empty(len(preferred), np.bool_)
    for user in range(len(scores)):
        filled = 0
        for first_choice in (1, 0):
            for item in range(len(is_open)):
                is_open[item] = preferred[item] == first_choice
            for item in excluded[starts[user] : starts[user + 1]]:
                if item >= 0:
                    is_open[item] = False
            filled += fill_with_best(scores[user], is_open, lists[user, filled:])
            if filled == lists.shape[1]:
                break


def top_items(scores: Array, excluded: Rows | None, preferred: Array | None, n: int) -> Array:
    """Each row's best columns, padded with -1. Those whose `preferred` is 0 only fill a list up,
    and those where it is -1 never enter one."""
    count, width = scores.shape
    scores = np.ascontiguousarray(scores, np.float32)
    lists = np.full((count, min(n, width)), -1, np.int32)
    starts, items, _ = excluded or Rows.of_table(np.zeros((count, 0)))
    first = np.ones(width, np.int8) if preferred is None else np.asarray(preferred, np.int8)

    def select(span: slice) -> None:
        _top(scores[span], starts[span.start : span.stop + 1], items, first, lists[span])

    if count == 1 and lists.size:
        _top(scores, starts, items, first, lists)
    elif lists.size:
        in_parallel(select, blocks(count, max(1, CELLS_A_TASK // width)))
    return lists


@kernel
def _largest_bits(scores: Array, excluded: Rows, line: Array, bits: Array, found: Array) -> None:
    """`bits` views `line`: positive floats order as their bits do, and integers vectorise."""
    for user in range(len(scores)):
        for item in range(len(line)):
            line[item] = scores[user, item] if scores[user, item] > 1e-9 else 1e-9
        for place in range(excluded.starts[user], excluded.starts[user + 1]):
            line[excluded.items[place]] = 1e-9
        best = np.int32(0)
        for value in bits:
            best = max(best, value)
        found[user] = best


def largest_outside(scores: Array, excluded: Rows) -> Array:
    """[users, 1]: each row's best score outside its `excluded` columns. It is above 0."""
    found, line = np.empty(len(scores), np.int32), np.empty(scores.shape[1], np.float32)
    _largest_bits(scores, excluded, line, line.view(np.int32), found)
    return found.view(np.float32)[:, None]


class Lists(NamedTuple):
    """[users, n]. A short list is padded with item -1."""

    items: Array
    scores: Array


def tiers(preferred: Array, allowed: Array | None) -> Array:
    """The `preferred` of `top_items`, for a list that may hold only the `allowed` items."""
    return preferred if allowed is None else np.where(allowed, preferred, np.int8(-1))


def best_of(
    scores: Array, n: int, excluded: Rows, preferred: Array, losing_ties: Rows | None = None
) -> Lists:
    if losing_ties is not None:
        known = losing_ties.items >= 0
        cells = losing_ties.owners[known], losing_ties.items[known]
        scores[cells] = np.nextafter(scores[cells], np.float32(-np.inf))
    items = top_items(scores, excluded, preferred, n)
    return Lists(items, scores[np.arange(len(items))[:, None], items])
