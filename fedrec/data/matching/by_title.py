"""Links by title: first the titles that are equal but for spelling, then the similar ones."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cache

from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import ordered
from fedrec.data.matching.candidates import similar_pairs
from fedrec.data.matching.evidence import (
    LEAST_COSINE,
    MEASURE,
    facts,
    models_in,
    other_variant,
    strength,
    years_apart,
)
from fedrec.data.titles import Title, parse, parsed_titles, titles_of, without_sizes

MARGIN = 0.02  # by which the best pair must beat the next
COMMON = 4  # a model number that more titles of one list have names no item
Found = dict[str, tuple[str, float]]
Index = dict[str, list[str]]


class TitleMatcher:
    def __init__(self, own: Catalogue, shared: Catalogue) -> None:
        self.own, self.shared = parsed_titles(own), parsed_titles(shared)
        self.sizeless = without_sizes(titles_of(own))
        self.whole: Index = {}
        self.main: Index = {}  # without brackets
        self.other: Index = {}  # by a name in brackets
        for item in ordered(self.shared):
            title = self.shared[item]
            self.whole.setdefault(title.key, []).append(item)
            # Without a year, brackets hold a colour or an edition rather than another name.
            for place, name in enumerate(title.names if title.year else ()):
                (self.other if place else self.main).setdefault(name.key, []).append(item)

    def equal(self, items: Collection[str]) -> Found:
        found = {item: link for item in items if item in self.own and (link := self._equal(item))}
        # Where two films of one name are a year apart, only that of the same year is meant.
        off = {
            item
            for item, (each, _) in found.items()
            if years_apart(self.own[item].year, self.shared[each].year)
        }
        claimed = {each for item, (each, _) in found.items() if item not in off}
        return {
            item: link for item, link in found.items() if item not in off or link[0] not in claimed
        }

    def _equal(self, item: str) -> tuple[str, float] | None:
        title = self.own[item]
        if near := self._nearest(title, self.whole.get(title.key, [])):
            return self._only(near, 1.0)
        stem = parse(self.sizeless[item]) if item in self.sizeless else title
        stem = Title(MEASURE.sub("", stem.text), title.year)
        if stem.text != title.text and (near := self._nearest(title, self.whole.get(stem.key, []))):
            return self._only(near, 0.9)
        main, *others = title.names or [title]
        named = self.main.get(main.key, [])
        if title.year:
            named = named + self.other.get(main.key, [])
            named += [each for name in others for each in self.main.get(name.key, [])]
        elif others:
            return None
        near = self._nearest(title, list(dict.fromkeys(named)))
        return self._only([each for each in near if not _differ(title, self.shared[each])], 0.95)

    def _nearest(self, title: Title, items: list[str]) -> list[str]:
        """Sources often differ by a year. A remake is further off."""
        gaps = [years_apart(title.year, self.shared[item].year) for item in items]
        least = min([*gaps, 1])
        return [item for item, gap in zip(items, gaps, strict=True) if gap == least]

    def _only(self, items: list[str], score: float) -> tuple[str, float] | None:
        """One title and year twice is one item listed twice. Anything else is a toss-up."""
        titles = {self.shared[item] for item in items}
        if len(titles) == 1 and (len(items) == 1 or titles.pop().year):
            return items[0], score
        return None

    def similar(self, items: Collection[str], taken: Collection[str]) -> Found:
        """The pairs that are each other's clear best, less those whose shared item is taken."""
        wanted = {self.own[item] for item in items if item in self.own}
        if not wanted or all(item in taken for item in self.shared):
            return {}
        own, shared = _grouped(self.own), _grouped(self.shared)
        left, right = list(own), list(shared)
        pairs = similar_pairs(
            [" ".join(title.words) for title in left],
            [" ".join(title.words) for title in right],
            [row for row, title in enumerate(left) if title in wanted],
        )
        common = _common_models(left) | _common_models(right)
        known = cache(lambda title: facts(title, common))
        scored = [
            (score, row, column)
            for row, column, cosine in pairs
            if cosine >= LEAST_COSINE
            and (score := strength(known(left[row]), known(right[column]), cosine))
        ]
        by_row: dict[int, list[float]] = {}
        by_column: dict[int, list[float]] = {}
        for score, row, column in scored:
            by_row.setdefault(row, []).append(score)
            by_column.setdefault(column, []).append(score)
        found: Found = {}
        for score, row, column in scored:
            rivals = sum(each > score - MARGIN for each in by_row[row] + by_column[column]) - 2
            link = self._only(shared[right[column]], round(min(score, 0.99), 3))
            if link and not rivals and link[0] not in taken:
                found |= {item: link for item in own[left[row]] if item in items}
        return found


def _differ(one: Title, other: Title) -> bool:
    """Their brackets tell them apart, as (Red) and (Blue), or (Part 1) and (Part 2)."""
    first, second = ({word for word in each.words if word.isdecimal()} for each in (one, other))
    return bool(first - second and second - first) or other_variant(facts(one), facts(other))


def _common_models(titles: list[Title]) -> set[str]:
    counts = Counter(model for title in titles for model in models_in(title))
    return {model for model, count in counts.items() if count > COMMON}


def _grouped(titles: Mapping[str, Title]) -> dict[Title, list[str]]:
    """The items of each title, in an order that owes nothing to the rows' or to the ids."""
    groups: dict[Title, list[str]] = {}
    for item in ordered(titles):
        groups.setdefault(titles[item], []).append(item)
    return dict(
        sorted(groups.items(), key=lambda group: (group[0].text, group[0].year or 0, group[0].code))
    )
