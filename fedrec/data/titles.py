"""What a title says, however it is spelt: its words, year, other names, numbers and size."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from fedrec.data.catalogue import Catalogue

ARTICLES = "the|an?|l[aeo]s?|l'|il|el|der|die|das|une?|det|den"
ROMAN = "ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi"
COUNTED = "one two three four five six seven eight nine ten eleven twelve thirteen"
SPELLINGS = (
    {word: str(n) for n, word in enumerate(ROMAN.split(), 2)}
    | {word: str(n) for n, word in enumerate(COUNTED.split(), 1)}
    | {"dr": "doctor", "mr": "mister", "vol": "volume", "pt": "part", "grey": "gray"}
)
# Python does not count the vowel signs of Indic scripts and Thai as letters.
WORD = re.compile(r"(?:[^\W_]|[\u0900-\u0eff]|(?<=\d)\.(?=\d))+")
YEAR = re.compile(r"\s*[(\[]((?:18|19|20)\d\d)(?:[-\u2013]\d{0,4})?[)\]](?:\s*\(V\))?\s*$")
BRACKETS = re.compile(r"\(([^()]*)\)")
ARTICLE = re.compile(rf"^(?:the|an?) (?=\S)|, (?:{ARTICLES})\s*(?=$|[:(])")
OTHER_NAME = re.compile(rf"^(?:a\.?k\.?a\.? )?(?:(?:{ARTICLES}) )?")
NO_TITLE = re.compile(
    r"[\W_]*(untitled|unknown|unnamed|no title|n/a|null|none|nan|tb[ad])?[\W_]*", re.I
)
SIZES = r"x{0,3}[sl]|m|[2-6]xl|(?:x-|extra )?(?:small|large)|medium"
SIZE = re.compile(rf"[\s,/(-]+(?:size:? ?(?:{SIZES}|\d[\d.,]*)|(?<=[\s(])(?:{SIZES}))\)?$", re.I)


class Title(NamedTuple):
    text: str  # in lower case, without accents, article or year
    year: int | None

    @property
    def words(self) -> list[str]:
        return [SPELLINGS.get(word, word) for word in WORD.findall(self.text) if word != "and"]

    @property
    def key(self) -> str:
        """Equal for titles that differ only in spelling. "2 1" stays apart from "21"."""
        return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(self.words)) or self.text

    @property
    def names(self) -> list["Title"]:
        """The title without its brackets, then each other name that they hold, and a film's
        without its subtitle."""
        if "(" not in self.text and ": " not in self.text:
            return [self]
        others = (OTHER_NAME.sub("", name) for name in BRACKETS.findall(self.text))
        names = (BRACKETS.sub("", self.text).strip() or self.text, *others)
        names += tuple(names[0].split(": ")[:-1][: bool(self.year)])
        return [Title(ARTICLE.sub("", name), self.year) for name in names if name]


def parse(title: str, year: int | None = None) -> Title:
    if dated := YEAR.search(title):
        title, year = title[: dated.start()] or title, year or int(dated[1])
    if not title.isascii():
        title = unicodedata.normalize("NFKD", re.sub("[®™©\u2019]", "", title))
        title = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", title))
    text = ARTICLE.sub("", title.casefold().replace("&amp;", "&").strip()).replace("'", "")
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    text = re.sub(r"(?<=\d)\.0\b(?!\.)", "", re.sub(r"(?<=\d),(?=\d)", ".", text))
    # These marks tell a Galaxy S8+ from an S8, and C# from C.
    text = re.sub(r"(?<=\w)\+(?![\d]|\w{3})", " plus ", text)
    return Title(re.sub(r"(?<=[a-z])#(?!\w)", " sharp", text), year)


def plain_title(title: str) -> str:
    """Equal for "Matrix, The (1999)" and "The Matrix"."""
    return parse(title).names[0].key if title.strip() else ""


def titles_of(catalogue: Catalogue) -> dict[str, str]:
    """Of the items that have one."""
    pairs = zip(catalogue.ids, catalogue.titles, strict=True)
    return {item: title for item, title in pairs if title != item and not NO_TITLE.fullmatch(title)}


def without_sizes(titles: Mapping[str, str]) -> dict[str, str]:
    """The titles that end in a size, without it. A bare letter, as in "Xbox One S", is a size only
    where the list has the item in another."""
    sized = {title: found for title in set(titles.values()) if (found := SIZE.search(title[-40:]))}
    stems = {title: title.removesuffix(found[0]) for title, found in sized.items()}
    sizes = Counter(stems.values())
    return {
        item: stems[title]
        for item, title in titles.items()
        if stems.get(title)
        and (
            sizes[stems[title]] > 1
            or re.search("(?i)[,/(-]|size|small|medium|large", sized[title][0])
        )
    }


def triples(text: str) -> set[str]:
    return {text[at : at + 3] for at in range(max(len(text) - 2, 1))}


def alike(first: str, second: str) -> bool:
    """False if the two are plainly different: under half of the shorter is in the other."""
    if first == second:
        return True
    one, other = parse(first), parse(second)
    pairs = [(one, other)]
    pairs += [(one.names[0], name) for name in other.names]
    pairs += [(name, other.names[0]) for name in one.names]
    sets = ((triples(a.key), triples(b.key)) for a, b in pairs)
    return any(len(a & b) >= 0.5 * min(len(a), len(b)) for a, b in sets)
