"""What speaks for or against a pair of similar items, beside the cosine of their texts."""

import re
from collections.abc import Set
from typing import NamedTuple

from fedrec.data.item_table import MODEL_COLUMN
from fedrec.data.titles import Title, alike, parse

UNITS = (
    "[kmgt]b|[mk]?g|[mcdf]?l|[cm]?m|oz|lbs?|[kmg]?hz|k?w|watts?|v|mah|mp|inch|in|ft|p|"
    "pack|pcs|pk|ct"
)
MEASURE = re.compile(rf"(?<![\w.-])(\d+(?:\.\d+)?)[ -]?({UNITS})\b")
COLOURS = frozenset(
    "black white red blue green yellow pink purple orange brown gray silver gold".split()  # noqa: SIM905
)
# Columns in which two lists must agree. Any other may be in each shop's own words.
MAKER = re.compile(
    "brand|make$|maker|manufactur|producer|author|writer|artist|composer|director|developer|"
    "winery|brewery|mar(k|qu|c)[ea]|hersteller|fabricant|aut(or|eur)"
)
SAME_MODEL, OTHER_WORDS, OTHER_WORD = 0.3, -0.05, -0.25  # added to the cosine
LETTERS = "abcdefghijklmnopqrstuvwxyz"


class Entry(NamedTuple):
    """An item's title, and its cells in the text columns that both lists have."""

    title: Title
    details: tuple[tuple[str, str], ...] = ()

    @property
    def text(self) -> str:
        more = (word for _, cell in self.details for word in parse(cell).words)
        return " ".join([*self.title.words, *more])

    @property
    def models(self) -> set[str]:
        text = " ".join([self.title.text, *(cell.casefold() for _, cell in self.details)])
        text = re.sub(r"(?<=\w)[-/](?=\w)", "", MEASURE.sub(" ", text))
        tokens = re.findall(r"(?<![\w.])[a-z0-9]{4,}(?![\w.]\d)", text)
        return {
            each for each in tokens if not each.isalpha() and (len(each) > 4 or not each.isdigit())
        }


class Facts(NamedTuple):
    entry: Entry
    words: set[str]  # of the title
    joined: str  # all its text, without spaces
    models: set[str]
    measures: set[tuple[str, float]]

    @classmethod
    def of(cls, entry: Entry, common: Set[str] = frozenset()) -> "Facts":
        """`common` looks like a model, but is in too many titles to name one: 1080i, USB3."""
        measures = {(unit, float(amount)) for amount, unit in MEASURE.findall(entry.title.text)}
        joined = entry.text.replace(" ", "")
        return cls(entry, set(entry.title.words), joined, entry.models - common, measures)


def years_apart(one: Title, other: Title) -> int:
    return abs(one.year - other.year) if one.year and other.year else 0


def makers_agree(one: Entry, other: Entry) -> list[bool]:
    """For each column of brands, authors or the like that both have filled in."""
    theirs = dict(other.details)
    return [
        _names(other.text, cell) or _names(one.text, theirs[column]) or alike(cell, theirs[column])
        for column, cell in one.details
        if column in theirs and MAKER.search(column) and not column.endswith(("no", "number", "id"))
    ]


def models_agree(one: Entry, other: Entry) -> bool:
    """False if a column of model numbers holds one that the other item's text lacks, both ways."""
    theirs, texts = dict(other.details), [each.text.replace(" ", "") for each in (one, other)]
    return all(
        parse(cell).key in texts[1] or parse(theirs[column]).key in texts[0]
        for column, cell in one.details
        if column in theirs and MODEL_COLUMN.search(column)
    )


def _names(text: str, name: str) -> bool:
    """As "J. R. R. Tolkien" names "Tolkien, John", and "Hewlett Packard" names "HP"."""
    words, own = text.split(), parse(name).words
    initials = "".join(word[0] for word in own)
    return any(
        word in words for word in (*own[-1:], *own[:1] * ("," in name), initials) if word[1:]
    )


def other_variant(one: Facts, other: Facts) -> bool:
    """Another sequel, colour or amount."""
    own, theirs = one.words - other.words, other.words - one.words
    marks = {word for word in own | theirs if re.fullmatch(r"v?[\d.]+|.|plus|sharp", word)}
    if marks == own | theirs and marks - {"1", "a"} and one.joined != other.joined:
        return True
    units = [{unit for unit, _ in a.measures - b.measures} for a, b in ((one, other), (other, one))]
    return bool(units[0] & units[1] or (own & COLOURS and theirs & COLOURS))


def _has_model(facts: Facts, model: str) -> bool:
    """Shops write a finish in their own ways, as BK, BLK or not at all. JQ is not JW, though."""
    stem = model.rstrip(LETTERS) if len(model.rstrip(LETTERS)) > 3 else model
    if not re.search(rf"{stem}(?!\d)" if stem[-1].isdigit() else stem, facts.joined):
        return model in facts.models
    own = model[len(stem) :]
    finishes = [each.partition(stem)[2] for each in facts.models if stem in each]
    return not finishes or any(_abridges(own, each) or _abridges(each, own) for each in finishes)


def _abridges(short: str, long: str) -> bool:
    letters = iter(long)
    return all(letter in letters for letter in short)


def strength(one: Facts, other: Facts, cosine: float) -> float:
    """0 for a pair that is not to be linked."""
    if years_apart(one.entry.title, other.entry.title) > 1 or other_variant(one, other):
        return 0
    if not all(makers_agree(one.entry, other.entry)):
        return 0
    sides = ((one, other), (other, one))
    if any(_has_model(b, model) for a, b in sides for model in a.models):
        return cosine + SAME_MODEL
    if one.models and other.models:
        return 0
    spare = [sum(word not in b.joined for word in a.words if word[2:]) for a, b in sides]
    if spare == [1, 1]:  # a heart in place of a star
        return cosine + OTHER_WORD
    return cosine + OTHER_WORDS * all(spare)


def same_item(first: str, second: str, year: int | None, other_year: int | None) -> bool:
    """For two titles under one id: false if they are plainly different."""
    if first == second:
        return True
    titles = parse(first, year), parse(second, other_year)
    late = 5 if titles[0].names[0].key == titles[1].names[0].key else 1  # a release, not a remake
    if not alike(first, second) or years_apart(*titles) > late:
        return False
    return not other_variant(
        *(Facts.of(Entry(title.names[0] if title.year else title)) for title in titles)
    )
