"""What the name of a column says about its role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedrec.data.values import NUMBER
from fedrec.settings import FileOptions

# Likeliest first: a table with both `item_id` and `title` means the id.
USUAL_NAMES = {
    "user": "userid user uid customerid customer custid memberid member reviewerid reviewer "
    "personid accountid username userno useridx visitorid visitor "
    "kunde benutzer nutzer wer utilisateur usuario utente gebruiker klant",
    "item": "itemid movieid item iid productid asin bookid filmid trackid songid artistid "
    "animeid gameid businessid articleid sku stockcode isbn movie product book film track song "
    "artist itemno itemidx article artikel produkt was produit producto articulo prodotto id",
    "rating": "rating ratings bookrating userrating movierating score stars starrating overall "
    "rate grade vote value bewertung note sterne valoracion voto",
    "weight": "count plays playcount weight quantity qty clicks views listencount menge",
    "event": "event eventtype eventname action behavior behaviour behaviortype interaction",
    "time": "timestamp time ratedat unixtimestamp unixreviewtime datetime date ts createdat "
    "ratingdate reviewdate",
    "title": "title booktitle movietitle itemtitle name itemname productname titel titre",
    "genres": "genres genre",
    "year": "year yearofpublication releaseyear",
    "available": "available availability instock stock verfügbarkeit lieferbar disponibilité",
    "tag": "tag",
    "client": "",
    "basket": "",
}
# A name that holds one of these words suggests a role; the values must still bear it out.
HINTS = {
    "user": "user|customer|member|visitor|reviewer|person|account|buyer|player|listener|"
    "session|email",
    "item": "item|product|movie|film|book|track|song|artist|article|game|sku|venue|place|asin|isbn",
    "rating": "rating|score|stars",
    "time": "time|date|created|when|stamp|epoch|ed(at|on)$|day|datum|zeit|fecha|(data?|dt|ts)$",
    "title": "title|name|description",
    "available": "stock|availab|inventor|sold|qty|quantit|menge",
    "event": "event|action|behavio|kind|^type$",
}
NOT_A_RATING = "price|cost|amount|revenue|total|year|age$|hour|day|month|rank|zip|id$|no$|avg|mean"
ID_ENDINGS = ("id", "no", "key", "sku", "asin", "isbn", "code", "email")
# What describes a user or an item, or stands for a group of them.
NOT_AN_ID = "parent|group|family|categor|type|status|agent|count$|quantity|qty|price|cost"
NOT_AN_ITEM = "order|invoice|session|basket|cart|store|shop|channel|transaction|list|event|line"
RECBOLE_TYPE = re.compile(":(token|float)(_seq)?$")


@dataclass(frozen=True)
class Form:
    """The columns of one kind of table, in the order they have when nothing names them."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional


INTERACTIONS = Form(
    ("user", "item"), ("rating", "time", "weight", "event", "title", "client", "basket")
)
LISTS = replace(INTERACTIONS)  # beside a file that has a user and their items on each line
NEWCOMER = Form(("item",), ("rating", "time", "weight", "event", "user"))
PAIRS = Form(("user", "item"))
TIMED_PAIRS = Form(("user", "item"), ("time",))
ITEMS = Form(("item",), ("title", "genres", "year", "available"))
ITEM_UPDATE = replace(ITEMS)  # of items that are stored already
ITEM_IDS = Form(("item",))
TAGS = Form(("user", "item", "tag"))


def plain_name(name: str) -> str:
    """Without case, punctuation or RecBole's type, as in `user_id:token`."""
    return re.sub(r"[\W_]", "", RECBOLE_TYPE.sub("", name.casefold()))


def chosen_column(role: str, options: FileOptions) -> str | None:
    choice: str | None = getattr(options, f"{role}_column", None)
    return choice


def named_columns(row: Sequence[str], form: Form, options: FileOptions) -> dict[str, int]:
    """The roles that this row's cells would name, were it the header."""
    cells = [plain_name(cell) for cell in row]
    found: dict[str, int] = {}
    for role in form.roles:
        choice = chosen_column(role, options)
        names = USUAL_NAMES[role].split()
        if choice and not choice.isdecimal():
            names.insert(0, plain_name(choice))
        for name in names:
            if name in cells and cells.index(name) not in found.values():
                found[role] = cells.index(name)
                break
    return found


def header_row(rows: list[list[str]], form: Form, options: FileOptions) -> int | None:
    """Which of a table's first rows is its header, if any."""
    if options.header == "no":
        return None
    for index, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        named = named_columns(row, form, options)
        has_number = any(NUMBER.fullmatch(cell) for cell in filled)
        if len(named) >= 2 or (named and not has_number and index == 0):
            if len(filled) > 1 or all(len(other) == 1 for other in rows):
                return index
        elif has_number and len(filled) >= max(2, min(3, len(rows[-1]))):
            break  # data has begun, and nothing above it may be skipped as a title
    if options.header == "yes":
        return 0
    if len(rows) > 1 and not any(NUMBER.fullmatch(cell) for cell in rows[0]):
        # Words above a column of numbers are a header, even if they are not the usual words.
        below = zip(*(row for row in rows[1:] if len(row) == len(rows[0])), strict=True)
        numeric = any(all(NUMBER.fullmatch(cell) for cell in column) for column in below)
        if numeric and not any(re.search(r"\d", cell) for cell in rows[0]):
            return 0
    return None
