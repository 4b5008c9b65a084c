"""Formulas as compiled programs: a stack machine whose every step works on a whole row."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.compute.parallel import kernel
from fedrec.compute.series import exp, log
from fedrec.guard.formulas.formula import ARITY, LARGEST, SMALLEST, VANISHING, Formula

ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, ROOT, LOGARITHM, CONSTANT = range(-8, 0)
_CODES = dict(zip(ARITY, range(ADD, CONSTANT), strict=True))
f32 = np.float32
HIGH, LOW = f32(LARGEST), f32(SMALLEST)
LOG_HIGH, LOG_LOW = f32(np.log(LARGEST)), f32(np.log(VANISHING))


class Programs(NamedTuple):
    """Formula n is `codes[starts[n]:starts[n + 1]]`. A code from 0 up is a terminal's row."""

    starts: Array
    codes: Array
    constants: Array

    @classmethod
    def of(cls, formulas: Sequence[Formula], terminals: Sequence[str]) -> "Programs":
        known = _CODES | {name: row for row, name in enumerate(terminals)}
        nodes = [node for formula in formulas for node in formula]
        return cls(
            np.cumsum([0, *map(len, formulas)]),
            np.array([known[n] if isinstance(n, str) else CONSTANT for n in nodes], np.int32),
            np.array([0 if isinstance(n, str) else n for n in nodes], np.float32),
        )


@kernel
def _within(x: np.float32, low: np.float32, high: np.float32) -> np.float32:
    x = x if x < high else high
    return x if x > low else low


@kernel
def _operate(code: int, a: Array, b: Array, out: Array) -> None:
    if code == ADD:
        for n in range(len(out)):
            out[n] = _within(a[n] + b[n], -HIGH, HIGH)
    elif code == SUBTRACT:
        for n in range(len(out)):
            out[n] = _within(a[n] - b[n], -HIGH, HIGH)
    elif code == MULTIPLY:
        for n in range(len(out)):
            out[n] = _within(a[n] * b[n], -HIGH, HIGH)
    elif code == DIVIDE:
        for n in range(len(out)):
            quotient = _within(a[n] / b[n], -HIGH, HIGH)
            out[n] = f32(1) if abs(b[n]) < LOW else quotient
    elif code == POWER:
        for n in range(len(out)):
            exponent = b[n] * log(_within(abs(a[n]), LOW, HIGH))
            power = exp(_within(exponent, LOG_LOW, LOG_HIGH))
            out[n] = f32(0) if exponent < LOG_LOW else power
    elif code == ROOT:
        for n in range(len(out)):
            out[n] = np.sqrt(abs(a[n]))
    else:
        for n in range(len(out)):
            out[n] = log(_within(abs(a[n]), LOW, HIGH))


@kernel
def run(programs: Programs, index: int, values: Array, scratch: Array, stack: Array) -> Array:
    """Scores for the columns of `values`, a row a terminal. `scratch` needs two rows a level.

    The stack holds row numbers: a terminal is read where it lies, and never copied.
    """
    depth, width, terminals = 0, values.shape[1], len(values)
    for place in range(programs.starts[index + 1] - 1, programs.starts[index] - 1, -1):
        code = programs.codes[place]
        if code >= 0:
            stack[depth] = code
        elif code == CONSTANT:
            scratch[2 * depth, :width] = programs.constants[place]
            stack[depth] = terminals + 2 * depth
        else:
            first = stack[depth - 1]
            depth -= 1 if code >= ROOT else 2
            last = stack[depth]
            # Writing to the level's other row keeps input and output apart, as vectorising needs.
            target = 2 * depth + (last == terminals + 2 * depth)
            a = values[first] if first < terminals else scratch[first - terminals, :width]
            b = values[last] if last < terminals else scratch[last - terminals, :width]
            _operate(code, a, b, scratch[target, :width])
            stack[depth] = terminals + target
        depth += 1
    top = stack[0]
    scores: Array = values[top] if top < terminals else scratch[top - terminals, :width]
    return scores


def workspace(programs: Programs, width: int) -> tuple[Array, Array]:
    levels = max(b - a for a, b in pairwise(programs.starts.tolist())) // 2 + 2
    return np.empty((2 * levels, width), np.float32), np.empty(levels, np.int64)


def scores_of(formula: Formula, terminals: Sequence[str], values: Array) -> Array:
    programs = Programs.of([formula], terminals)
    return run(programs, 0, values, *workspace(programs, values.shape[1])).copy()
