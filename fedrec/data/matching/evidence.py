"""Whether two similar titles name one item. Sequels, remakes, sizes and models look alike too."""

import re
from collections.abc import Set
from difflib import SequenceMatcher
from typing import NamedTuple

from fedrec.data.titles import Title, alike, parse

UNITS = (
    "[kmgt]b|[mk]?g|[mcdf]?l|[cm]?m|oz|lbs?|[kmg]?hz|k?w|watts?|v|mah|mp|inch|in|ft|p|"
    "pack|pcs|pk|ct"
)
MEASURE = re.compile(rf"(?<![\w.-])(\d+(?:\.\d+)?)[ -]?({UNITS})\b")
NOT_A_MODEL = re.compile(rf"\d{{1,4}}({UNITS}|i|x|th|st|nd|rd|s)?|\d+x\d+\w*|\d{{1,2}}[a-z]{{3,}}")
FITS = re.compile(r" (for|fits) .*?(?= - |$)")
RANGE = re.compile(
    r"\b\d+-\d+mm\b|\bf/[\d.-]+|\b802\.11\w*|\b10/100\S*|(?<![\w.-])\d+\.\d+(?![\d.-])"
)
COLOURS = frozenset(
    "black white red blue green yellow pink purple orange brown gray silver gold".split()  # noqa: SIM905
)
FILLERS = frozenset("the a an of in for with by to on part volume episode".split())  # noqa: SIM905
LEAST_COSINE = 0.2
# The cosine that a pair needs, by what else speaks for it.
KINDRED_MODEL = 0.3
SAME_WORDS = 0.5
SAME_YEAR = 0.55
MORE_WORDS = 0.85


class Facts(NamedTuple):
    year: int | None
    words: list[str]
    joined: str
    main: list[str]  # the words outside brackets
    parts: list[list[str]]  # the words of the title and of each subtitle
    fits: str  # what it is for, joined
    code: str
    models: set[str]
    measures: set[tuple[str, str]]
    numbers: set[str]


def models_in(title: Title) -> set[str]:
    """Less those of the items that it is for."""
    text = re.sub(r"(?<=\w)[-/.](?=\w)", "", RANGE.sub(" ", FITS.sub(" ", title.text)))
    tokens = re.findall(r"[a-z0-9]{3,}", text)
    models = {each for each in tokens if not each.isalpha() and not NOT_A_MODEL.fullmatch(each)}
    code = title.code
    if (
        len(code) >= (5 if code.isalpha() else 4)
        and code not in COLOURS
        and not MEASURE.match(code)
    ):
        models.add(code)
    return models


def facts(title: Title, common: Set[str] = frozenset()) -> Facts:
    """`common` holds what looks like a model, but is in too many titles to name one: MP3, PS4."""
    words = title.words
    name = title.names[0] if title.year else title
    main = name.words
    parts = [parse(part).words for part in re.split(": | - ", name.text)] if title.year else []
    models = models_in(title) - common
    measures = {(unit, f"{float(amount):g}") for amount, unit in MEASURE.findall(title.text)}
    numbers = set(re.findall(r"\d+(?:\.\d+)?", " ".join(main)))
    code = title.code if title.code in models else ""
    fits = re.sub(r"\W", "", found[0]) if (found := FITS.search(title.text)) else ""
    return Facts(
        title.year, words, "".join(words), main, parts, fits, code, models, measures, numbers
    )


def years_apart(one: int | None, other: int | None) -> int:
    return abs(one - other) if one and other else 0


def other_variant(one: Facts, other: Facts) -> bool:
    """Each names a colour, or an amount of one unit, that the other lacks."""
    units = {unit for unit, _ in one.measures - other.measures}
    if any(unit in units for unit, _ in other.measures - one.measures):
        return True
    first, second = COLOURS.intersection(one.words), COLOURS.intersection(other.words)
    return bool(first - second and second - first)


def _stem(model: str) -> str:
    """Without the letters at its end, which shops write in their own ways: BK, BL, /B."""
    return model.rstrip("abcdefghijklmnopqrstuvwxyz")


def _has(facts: Facts, model: str) -> bool:
    """Its words spell the model, though they may be parted in other places."""
    for start, first in enumerate(facts.words) if model in facts.joined else ():
        text = first
        for word in facts.words[start + 1 :]:
            if len(text) >= len(model):
                break
            text += word
        if text == model:
            return True
    return False


def _rival_models(one: Facts, other: Facts) -> bool:
    """Each has a model of one series that the other lacks, as TX100 and TX200."""
    series = [
        {re.sub(r"\d", "0", _stem(model)) for model in a.models if _stem(model) not in b.joined}
        for a, b in ((one, other), (other, one))
    ]
    return bool(series[0] & series[1])


def _spare(words: list[str], other: Facts) -> list[str]:
    """The words that the other title lacks, even with a slip of the pen."""
    return [
        word
        for word in words
        if word not in FILLERS
        and word not in other.words
        and not (len(word) > 3 and word in other.joined)
        and not any(_slip(word, each) for each in other.words)
        and not _has_joined(words, word, other)
    ]


def _has_joined(words: list[str], word: str, other: Facts) -> bool:
    at = words.index(word)
    return any("".join(words[max(start, 0) : start + 2]) in other.words for start in (at - 1, at))


def _slip(word: str, other: str) -> bool:
    if min(len(word), len(other)) < 4 or word[0] != other[0] or abs(len(word) - len(other)) > 2:
        return False
    return word.isalpha() and SequenceMatcher(None, word, other).ratio() >= 0.8


def _kindred(model: str, other: Facts) -> bool:
    """The other has the model but for its last letters, which do not name another finish."""
    stem = _stem(model)
    if len(stem) < 4 or stem not in other.joined:
        return False
    finishes = {each[len(_stem(each)) :] for each in other.models if _stem(each).endswith(stem)}
    own = model[len(stem) :]
    return not finishes or any(_abridges(own, each) or _abridges(each, own) for each in finishes)


def _abridges(short: str, long: str) -> bool:
    """B and BK may stand for BLK. So may BL, unlike JQ for JW."""
    letters = iter(long)
    return all(letter in letters for letter in short)


def strength(one: Facts, other: Facts, cosine: float) -> float:
    """From 0 to 1, and 0 for a pair that is not to be linked."""
    if years_apart(one.year, other.year) > 1 or other_variant(one, other):
        return 0
    if one.code and one.code == other.code:
        return (3 + cosine) / 4
    if _rival_models(one, other):
        return 0
    sides = ((one, other), (other, one))
    sought = [
        (model, b)
        for a, b in sides
        for model in a.models
        if not model.isalpha() and (model in b.models or _stem(model) not in b.fits)
    ]
    if any(_has(b, model) for model, b in sought):
        return (2 + cosine) / 4 + 0.1
    if any(_kindred(model, b) for model, b in sought):
        return (1 + cosine) / 3 if cosine >= KINDRED_MODEL else 0
    if one.models and other.models:
        return 0
    dated = one.year and one.year == other.year
    if dated and any(a.main in b.parts for a, b in sides):  # Star Wars, and Star Wars: Episode IV
        return cosine
    if one.numbers - {"1"} != other.numbers - {"1"}:
        return 0
    spare = [_spare(a.main, b) for a, b in sides]
    if all(spare):
        return 0
    if not any(spare):
        return cosine if cosine >= SAME_WORDS else 0
    return cosine if cosine >= (SAME_YEAR if dated else MORE_WORDS) else 0


def same_item(first: str, second: str, year: int | None, other_year: int | None) -> bool:
    """For two titles under one id: false if they are plainly different."""
    if first == second:
        return True
    if not alike(first, second):
        return False
    titles = parse(first, year), parse(second, other_year)
    one, other = map(facts, titles)
    if one.joined == other.joined:
        return years_apart(one.year, other.year) <= 5  # a late release, but not a remake
    short, long = sorted((one.main, other.main), key=len)
    if short and long[:-1] == short and re.fullmatch("[2-9]", long[-1]):  # a sequel
        return False
    if years_apart(one.year, other.year) > 1 and one.main != other.main:
        return False
    if (
        one.numbers - other.numbers
        and other.numbers - one.numbers
        and not one.models & other.models
    ):
        return False
    return not other_variant(one, other)
