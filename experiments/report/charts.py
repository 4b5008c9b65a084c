"""Small SVG charts whose text stays text, sized to be read on a phone."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib
import matplotlib.rcsetup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedrec.compute.arrays import Array

COLOURS = ["#2563a8", "#d9730d", "#2f8f5b", "#8a4fa8", "#666666", "#c23b4b", "#1b9aaa"]
STYLE: Any = {
    "svg.fonttype": "none", "svg.hashsalt": "fedrec", "text.parse_math": False, "font.size": 9.5,
    "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLOURS),
}  # fmt: skip
WIDTH = 4.4
Numbers = Sequence[float] | Array
_pdfs: ContextVar[dict[str, bytes] | None] = ContextVar("pdfs", default=None)


@contextmanager
def with_pdfs() -> Iterator[dict[str, bytes]]:
    """Each chart that is drawn meanwhile is also a PDF in this, by its SVG text."""
    token = _pdfs.set(pdfs := dict[str, bytes]())
    try:
        yield pdfs
    finally:
        _pdfs.reset(token)


@contextmanager
def _chart(
    svg: io.StringIO,
    height: float = 2.7,
    left: float = 0.7,
    bottom: float = 0.55,
) -> Iterator[Any]:
    """Margins are in inches and fixed: measuring the text would double the drawing time."""
    # The browser supplies the glyphs, so those that matplotlib's own font lacks do not matter.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((max(WIDTH, left + 2.4), height))
        figure.subplots_adjust(
            left / figure.get_figwidth(), bottom / height, 0.96, 1 - 0.12 / height
        )
        axes = figure.add_subplot()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        yield axes
        figure.savefig(
            svg,
            format="svg",
            metadata={"Date": None, "Creator": None, "Format": None, "Type": None},
        )
        if (pdfs := _pdfs.get()) is not None:
            pdf = io.BytesIO()
            figure.savefig(pdf, format="pdf", bbox_inches="tight", metadata={"CreationDate": None})
            pdfs[svg.getvalue()] = pdf.getvalue()


def _labels(names: Sequence[str], longest: int) -> tuple[list[str], float]:
    short = [name if len(name) <= longest else name[: longest - 1] + "…" for name in names]
    short = ["".join(c if c.isprintable() else " " for c in name) for name in short]
    return short, 0.25 + 0.075 * max(map(len, short), default=0)


def lines(
    series: Mapping[str, tuple[Numbers, Numbers]],
    x: str,
    y: str,
    log_x: bool = False,
) -> str:
    with _chart(svg := io.StringIO()) as axes:
        for name, (xs, ys) in series.items():
            axes.plot(xs, ys, label=name, marker="o" if len(xs) < 12 else None, markersize=3)
        axes.set(xlabel=x, ylabel=y)
        if x in ("Round", "Generation", "Year"):
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if log_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        if len(series) > 1:
            axes.legend()
    return svg.getvalue()


def bars(places: Numbers, values: Numbers, x: str, y: str, width: float = 0.8) -> str:
    with _chart(svg := io.StringIO(), left=0.85) as axes:
        if len(places) > 40:
            axes.fill_between(places, values, step="mid")
        else:
            axes.bar(places, values, width)
        axes.set(xlabel=x, ylabel=y)
    return svg.getvalue()


def _by_name(
    names: Sequence[str],
    values: Numbers,
    x: str,
    as_dots: bool,
    errors: Numbers | None = None,
) -> str:
    labels, margin = _labels(names, 100 if errors is not None else 44)
    with _chart(svg := io.StringIO(), 0.9 + 0.19 * len(names), margin) as axes:
        rows = range(len(names))
        if as_dots:
            axes.errorbar(values, rows, xerr=errors, fmt="o", capsize=3)
            axes.grid(axis="y", color="#eeeeee")
        else:
            axes.barh(rows, values)
        axes.set(yticks=rows, yticklabels=labels, xlabel=x, ylim=(len(names) - 0.4, -0.6))
    return svg.getvalue()


def ranked_bars(names: Sequence[str], values: Numbers, x: str) -> str:
    return _by_name(names, values, x, as_dots=False)


def dots(
    names: Sequence[str],
    values: Numbers,
    x: str,
    errors: Numbers | None = None,
) -> str:
    """For values whose differences matter more than their distance from zero."""
    return _by_name(names, values, x, as_dots=True, errors=errors)


def around_zero(names: Sequence[str], values: Numbers, errors: Array, x: str) -> str:
    labels, margin = _labels(names, 20)
    with _chart(svg := io.StringIO(), 1.0 + 0.24 * len(names), margin) as axes:
        axes.axvline(0, color="#999999", linewidth=1)
        axes.errorbar(values, range(len(names)), xerr=errors, fmt="o", capsize=3)
        axes.set(
            yticks=range(len(names)), yticklabels=labels, xlabel=x, ylim=(len(names) - 0.4, -0.6)
        )
    return svg.getvalue()


def scatter(xs: Numbers, ys: Numbers, shades: Numbers, names: tuple[str, str, str]) -> str:
    with _chart(svg := io.StringIO()) as axes:
        axes.figure.colorbar(axes.scatter(xs, ys, c=shades, s=16), label=names[2], fraction=0.2)
        axes.set(xlabel=names[0], ylabel=names[1])
    return svg.getvalue()


def heat_map(names: Sequence[str], values: Array) -> str:
    labels, margin = _labels(names, 14)
    with _chart(svg := io.StringIO(), 3.9, margin, margin) as axes:
        reach = float(abs(values).max()) or 1.0
        image = axes.imshow(
            values, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none"
        )
        axes.figure.colorbar(image)
        axes.set_xticks(range(len(names)), labels, rotation=90, fontsize=8)
        axes.set_yticks(range(len(names)), labels, fontsize=8)
    return svg.getvalue()
