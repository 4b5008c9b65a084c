"""How to read a table where the file itself leaves doubt."""

import math
from typing import Any, Literal

from pydantic import ConfigDict, field_validator

from fedrec.settings.base import Options, setting


def parse_event_weights(text: str) -> dict[str, float]:
    try:
        pairs = (part.rsplit("=", 1) for part in text.split(","))
        weights = {kind.strip(): float(weight) for kind, weight in pairs}
    except ValueError:
        raise ValueError("Give a number for each kind, as view=1,buy=5") from None
    if not all(map(math.isfinite, weights.values())):
        raise ValueError("Each weight must be finite")
    return weights


class FileOptions(Options):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    feedback: Literal["ratings", "events"] | None = setting(
        None,
        "Explicit ratings, or events: implicit feedback. Default: ratings if a column has them.",
    )
    query: str | None = setting(
        None, "The SQL that gives the rows, if the data is a database's URL."
    )
    user_column: str | None = setting(None, "Name or number (from 1) of the user column.")
    item_column: str | None = setting(
        None, "Name or number of the item column; or several, as artist,track."
    )
    rating_column: str | None = setting(None, "Name or number of the rating column.")
    time_column: str | None = setting(None, "Name or number of the time column.")
    title_column: str | None = setting(
        None, "Name or number of the title column: in --items, or else in the dataset."
    )
    available_column: str | None = setting(
        None, "In an items file, the column of yes, no or the number in stock."
    )
    basket_column: str | None = setting(
        None, "Column of baskets, such as invoice numbers. Default: a user's rows of one time."
    )
    weight_column: str | None = setting(None, "Column of event weights, such as quantities.")
    event_column: str | None = setting(None, "Column of event kinds, such as view and buy.")
    event_weights: str | None = setting(None, "The weight of each kind, as view=1,buy=5.")
    unrated: float | None = setting(None, "A rating that means 'not rated'; its rows are left out.")
    skip_bad_rows: bool = setting(False, "Leave out rows that cannot be read, and count them.")
    numeric_ids: bool = setting(False, "Read ids such as 318.0 as whole numbers: 318.")
    encoding: str | None = setting(
        None, "Text encoding. Default: as the BOM says, else UTF-8, else Windows-1252."
    )
    delimiter: str | None = setting(
        None, "Field separator: one character, '::', 'tab' or 'space'. Default: detected."
    )
    decimal: Literal[".", ","] | None = setting(None, "Decimal mark. Default: detected.")
    header: Literal["auto", "yes", "no"] = setting("auto", "Whether the table has a header.")
    date_format: str | None = setting(None, "Format of dates, e.g. %d/%m/%Y. Default: detected.")
    items_quoting: Literal["doubled", "backslash", "none"] = setting(
        "doubled", "How the items file writes a quote mark inside a field."
    )

    def meanings(self) -> dict[str, Any]:
        """What these options say a row means, which holds for later files too."""
        return {
            name: value
            for name, value in self.model_dump().items()
            if value and (name.endswith("_column") or name in ("event_weights", "numeric_ids"))
        }

    @field_validator("event_weights")
    @classmethod
    def _are_weights(cls, text: str | None) -> str | None:
        if text is not None:
            parse_event_weights(text)
        return text
