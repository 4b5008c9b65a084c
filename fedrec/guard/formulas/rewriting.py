"""Plainer forms of a formula. Each may rank a little differently, so the caller must score them."""

from functools import reduce
from typing import Any

from fedrec.guard.formulas.formula import Formula, arity, for_ranking, operands, subtree_end


def algebraic(formula: Formula) -> Formula:
    """With like terms gathered and powers folded, taking every terminal to be positive."""
    import sympy

    def expression(tree: Formula) -> Any:
        root, parts = tree[0], [expression(part) for part in operands(tree)]
        if not isinstance(root, str):
            return sympy.Rational(str(root))
        operators: dict[str, Any] = {
            "+": sympy.Add,
            "*": sympy.Mul,
            "-": lambda a, b: a - b,
            "/": lambda a, b: a / b,
            "pow": sympy.Pow,
            "sqrt": sympy.sqrt,
            "log": sympy.log,
        }
        return operators[root](*parts) if parts else sympy.Symbol(root, positive=True)

    def tree(each: Any) -> Formula:
        if each.is_number:
            return (float(f"{float(each):.3g}"),)
        if each.is_Symbol:
            return (each.name,)
        name = {sympy.Add: "+", sympy.Mul: "*", sympy.Pow: "pow", sympy.log: "log"}[each.func]
        parts = [tree(part) for part in each.args]
        return ("log", *parts[0]) if name == "log" else reduce(lambda a, b: (name, *a, *b), parts)

    try:
        whole = expression(formula)
        forms = [tree(sympy.powsimp(form)) for form in (whole, sympy.factor_terms(whole))]
    except (TypeError, KeyError, OverflowError):  # it relied on a protected operator
        return formula
    return min(map(for_ranking, [*forms, formula]), key=len)


def rounded(formula: Formula) -> Formula:
    return for_ranking(tuple(n if isinstance(n, str) else float(f"{n:.1g}") for n in formula))


def pruned(formula: Formula) -> list[Formula]:
    """Each way of putting one operand in the place of its operator."""
    return [
        for_ranking((*formula[:at], *part, *formula[subtree_end(formula, at) :]))
        for at, node in enumerate(formula)
        if arity(node)
        for part in operands(formula[at:])
    ]
