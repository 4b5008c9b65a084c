"""Formulas as flat prefix tuples: an operator is followed by its operands.

A node is an operator's symbol, a terminal's name, or a float. Nothing is ever passed to `eval`.
"""

import ast
import math
from collections.abc import Collection

import numpy as np

from fedrec import limits
from fedrec.compute.parallel import PYTHON_PARSER
from fedrec.errors import FedrecError

Node = str | float
Formula = tuple[Node, ...]
ARITY = {"+": 2, "-": 2, "*": 2, "/": 2, "pow": 2, "sqrt": 1, "log": 1}
_INFIX: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2}
LARGEST = 1e15  # results are clamped here, so that no product leaves the range of a float32
SMALLEST = 1e-15
VANISHING = 1e-35  # a smaller power is 0: near underflow, only rounding would tell items apart


class UnknownTerminal(FedrecError):
    pass


def arity(node: Node) -> int:
    return ARITY.get(node, 0) if isinstance(node, str) else 0


def subtree_end(formula: Formula, start: int) -> int:
    end, open_slots = start, 1
    while open_slots:
        open_slots += arity(formula[end]) - 1
        end += 1
    return end


def operands(formula: Formula) -> list[Formula]:
    found, start = [], 1
    for _ in range(arity(formula[0])):
        end = subtree_end(formula, start)
        found.append(formula[start:end])
        start = end
    return found


def terminals_of(*formulas: Formula) -> list[str]:
    nodes = {node for formula in formulas for node in formula if isinstance(node, str)}
    return sorted(nodes - set(ARITY))


def text(formula: Formula) -> str:
    root, parts = formula[0], operands(formula)
    if not isinstance(root, str):
        return repr(root).removesuffix(".0")
    if root not in _BINDING:
        return f"{root}({', '.join(map(text, parts))})" if parts else root

    def side(part: Formula, least: int) -> str:
        return f"({text(part)})" if _BINDING.get(str(part[0]), 3) < least else text(part)

    return f"{side(parts[0], _BINDING[root])} {root} {side(parts[1], _BINDING[root] + 1)}"


def parse(source: object, terminals: Collection[str]) -> Formula:
    """The inverse of `text`. Python's parser builds the tree; nothing in it is run."""

    def refuse(why: str) -> FedrecError:
        return FedrecError(f"The formula {str(source)[:80]!r} {why}.")

    def walk(node: ast.expr) -> Formula:
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in _INFIX:
                return (_INFIX[type(operator)], *walk(left), *walk(right))
            case ast.Call(ast.Name(name), given, []) if ARITY.get(name) == len(given):
                return (name, *(part for argument in given for part in walk(argument)))
            case ast.Name(name) if name in terminals:
                return (name,)
            case ast.Name(name):
                raise UnknownTerminal(
                    refuse(f"uses {name!r}, which is no terminal; is its plug-in loaded?")
                )
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))) if (
                value <= LARGEST
            ):
                return (-float(value),)
            case ast.Constant(int(value) | float(value)) if value <= LARGEST:
                return (float(value),)
        raise refuse("holds something other than + - * / pow sqrt log, terminals and numbers")

    too_long = refuse(f"is over the limit of {limits.FORMULA_NODES} nodes")
    if not isinstance(source, str) or not source.isascii() or "\\" in source:
        raise refuse("is not plain text")
    if len(source) > 80 * limits.FORMULA_NODES:
        raise too_long
    try:
        with PYTHON_PARSER:
            tree = ast.parse(source.strip(), mode="eval")
        formula = walk(tree.body)
    except (SyntaxError, ValueError):
        raise refuse("cannot be read") from None
    except (RecursionError, MemoryError):
        raise too_long from None
    if len(formula) > limits.FORMULA_NODES:
        raise too_long
    return formula


def apply(operator: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The protected operators in NumPy: the definition that the compiled kernel follows."""
    with np.errstate(all="ignore"):
        if operator == "/":
            result = np.where(np.abs(b) < SMALLEST, np.float32(1), a / b)
        elif operator == "pow":
            result = np.maximum(np.abs(a), np.float32(SMALLEST)) ** b
            result *= result >= VANISHING
        elif operator == "sqrt":
            return np.asarray(np.sqrt(np.abs(a)))
        elif operator == "log":
            return np.asarray(np.log(np.maximum(np.abs(a), np.float32(SMALLEST))))
        else:
            result = a + b if operator == "+" else a - b if operator == "-" else a * b
    return np.asarray(np.clip(result, -LARGEST, LARGEST))


def simplified(formula: Formula) -> Formula:
    """Fold constants and drop identities. Sums and products get a fixed order, so that more
    equal formulas look equal."""
    root, parts = formula[0], [simplified(part) for part in operands(formula)]
    if not parts:
        return formula
    if all(isinstance(part[0], float) for part in parts):
        first, last = (np.array(part[0], np.float32) for part in (parts[0], parts[-1]))
        value = float(apply(root, first, last))
        return (float(f"{value:.3g}") if math.isfinite(value) else 1.0,)
    left, right = parts[0], parts[-1]
    if root in ("+", "*"):
        parts = left, right = sorted(parts, key=lambda p: (isinstance(p[0], float), text(p)))
    if root in ("-", "/") and left == right:
        return (float(root == "/"),)
    if (root in ("+", "-") and right == (0.0,)) or (root in ("*", "/") and right == (1.0,)):
        return left
    if root == "pow" and right == (0.0,):
        return (1.0,)
    if root == "*" and right == (0.0,):
        return right
    return (root, *(node for part in parts for node in part))


def for_ranking(formula: Formula) -> Formula:
    """Simplified, and without outer steps that cannot change the order of any list."""
    formula = simplified(formula)
    while arity(formula[0]) == 2:
        left, right = operands(formula)
        constant = right[0]
        if not isinstance(constant, float):
            break
        if not (formula[0] in ("+", "-") or (formula[0] in ("*", "/") and constant >= SMALLEST)):
            break
        formula = left
    return formula
