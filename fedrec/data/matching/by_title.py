"""Links by text: first the titles that are equal but for spelling, then the similar items."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cache

from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import ordered
from fedrec.data.matching.candidates import similar_pairs
from fedrec.data.matching.evidence import (
    MEASURE,
    SAME_MODEL,
    Entry,
    Facts,
    makers_agree,
    models_agree,
    strength,
    years_apart,
)
from fedrec.data.titles import Title, parse, titles_of, without_sizes

LEAST = 0.5  # strength
MARGIN = 0.02  # by which the best pair must beat the next
COMMON = 4  # a model number that more titles of one list have names no item
Found = dict[str, tuple[str, float]]


def entries_of(catalogue: Catalogue, columns: Collection[str]) -> dict[str, Entry]:
    return {
        item: Entry(
            parse(title, catalogue.years[catalogue.rows[item]]),
            tuple(
                sorted(
                    each for each in catalogue.details.get(item, {}).items() if each[0] in columns
                )
            ),
        )
        for item, title in titles_of(catalogue).items()
    }


class TitleMatcher:
    def __init__(self, own: Catalogue, shared: Catalogue) -> None:
        columns = own.detail_columns & shared.detail_columns
        self.own, self.shared = entries_of(own, columns), entries_of(shared, columns)
        self.sizeless = without_sizes(titles_of(own))
        self.whole, self.named = (
            defaultdict[str, list[str]](list),
            defaultdict[str, list[str]](list),
        )
        for item in ordered(self.shared):
            title = self.shared[item].title
            self.whole[title.key].append(item)
            # Without a year, brackets hold a colour or an edition rather than another name.
            for key in {name.key for name in title.names} if title.year else ():
                self.named[key].append(item)

    def equal(self, items: Collection[str]) -> Found:
        found = {item: link for item in items if item in self.own and (link := self._equal(item))}
        # Where two films of one name are a year apart, only that of the same year is meant.
        off = {
            item
            for item, (each, _) in found.items()
            if years_apart(self.own[item].title, self.shared[each].title)
        }
        claimed = {each for item, (each, _) in found.items() if item not in off}
        return {
            item: link for item, link in found.items() if item not in off or link[0] not in claimed
        }

    def _equal(self, item: str) -> tuple[str, float] | None:
        entry = self.own[item]
        title = entry.title
        if near := self._nearest(entry, self.whole.get(title.key, [])):
            return self._only(near, 1.0)
        stem = parse(self.sizeless[item]) if item in self.sizeless else title
        stem = Title(MEASURE.sub("", stem.text), title.year)
        if stem.text != title.text and (near := self._nearest(entry, self.whole.get(stem.key, []))):
            return self._only(near, 0.9)
        if not title.year and len(title.names) > 1:
            return None
        keys = {name.key for name in title.names}
        named = ordered(each for key in keys for each in self.named.get(key, ()))
        named = [each for each in named if _same_name(title, self.shared[each].title)]
        return self._only(self._nearest(entry, named), 0.95)

    def _nearest(self, entry: Entry, items: list[str]) -> list[str]:
        """Sources often differ by a year. A remake is further off."""
        items = [item for item in items if all(makers_agree(entry, self.shared[item]))]
        items = [item for item in items if models_agree(entry, self.shared[item])]
        gaps = [years_apart(entry.title, self.shared[item].title) for item in items]
        least = min([*gaps, 1])
        return [item for item, gap in zip(items, gaps, strict=True) if gap == least]

    def _only(self, items: list[str], score: float) -> tuple[str, float] | None:
        """One title and year twice is one item listed twice. Anything else is a toss-up."""
        entries = {self.shared[item] for item in items}
        if len(entries) == 1 and (len(items) == 1 or entries.pop().title.year):
            return items[0], score
        return None

    def are_editions(self, item: str, other: str) -> bool:
        """Of one maker and title, which outweighs that their barcodes differ."""
        one, two = self.own[item], self.shared[other]
        return one.title.key == two.title.key and any(makers_agree(one, two))

    def similar(self, items: Collection[str], taken: Collection[str]) -> Found:
        """The pairs that are each other's clear best, less those whose shared item is taken."""
        wanted = {self.own[item] for item in items if item in self.own}
        if not wanted or all(item in taken for item in self.shared):
            return {}
        own, shared = _grouped(self.own), _grouped(self.shared)
        left, right = list(own), list(shared)
        asked = [row for row, entry in enumerate(left) if entry in wanted]
        pairs = similar_pairs([e.text for e in left], [e.text for e in right], asked)
        common = _common_models(left) | _common_models(right)
        facts = cache(lambda entry: Facts.of(entry, common))
        scored = [
            (score, row, column)
            for row, column, cosine in pairs
            if cosine + SAME_MODEL > LEAST
            and (score := strength(facts(left[row]), facts(right[column]), cosine)) > LEAST - MARGIN
        ]
        by_row, by_column = defaultdict[int, list[float]](list), defaultdict[int, list[float]](list)
        for score, row, column in scored:
            by_row[row].append(score)
            by_column[column].append(score)
        found: Found = {}
        for score, row, column in scored:
            rivals = sum(each > score - MARGIN for each in by_row[row] + by_column[column]) - 2
            link = self._only(shared[right[column]], round(min(score, 0.99), 3))
            if link and score > LEAST and not rivals and link[0] not in taken:
                found |= {item: link for item in own[left[row]] if item in items}
        return found


def _same_name(one: Title, other: Title) -> bool:
    """One's main name is a name of the other, and no brackets hold different numbers."""
    own, theirs = ([name.key for name in title.names] for title in (one, other))
    first, second = ({word for word in title.words if word.isdecimal()} for title in (one, other))
    return (own[0] in theirs or theirs[0] in own) and not (first - second and second - first)


def _common_models(entries: list[Entry]) -> set[str]:
    counts = Counter(model for entry in entries for model in entry.models)
    return {model for model, count in counts.items() if count > COMMON}


def _grouped(entries: Mapping[str, Entry]) -> dict[Entry, list[str]]:
    """The items of each entry, in an order that owes nothing to the rows' or to the ids."""
    groups: dict[Entry, list[str]] = {}
    for item in ordered(entries):
        groups.setdefault(entries[item], []).append(item)
    return {entry: groups[entry] for entry in sorted(groups, key=repr)}
