"""The links file that a member's owner has corrected."""

from collections.abc import Collection

from fedrec.data.ids import near_miss
from fedrec.data.readers.files import only_file
from fedrec.data.readers.names import Form, plain_name
from fedrec.data.readers.table import read_table
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

# The reader knows a header by two roles that it names, so `shared` stands in for the title.
LINKS, NAMES = Form(("item", "title")), FileOptions(title_column="shared")


def read_links(
    path: str, own: Collection[str] | None, shared: Collection[str] | None
) -> dict[str, str]:
    """Each listed item's shared id, or "" to keep it private. None allows any id on that side."""
    table = read_table(only_file(path), LINKS, NAMES)
    names = [plain_name(name) for name in table.names]
    if names.count("item") != 1 or names.count("shared") != 1:
        raise FedrecError(
            f"{table.source} needs a header with the columns item and shared, as `fedrec match` "
            f"prints it. It begins: {table.first_rows(1)}"
        )
    items, targets = (table.columns[names.index(name)].to_pylist() for name in ("item", "shared"))
    own, shared = set(items if own is None else own), set(targets if shared is None else shared)
    links: dict[str, str] = {}
    for row, cells in enumerate(zip(items, targets, strict=True)):
        item, target = _unescaped(cells[0], own), _unescaped(cells[1], shared)
        if item not in own:
            fault = (
                f"{item!r} is in neither the member's rows nor its product list. Correct the line."
            )
            fault += _respelt(item, own)
        elif target and target not in shared:
            fault = (
                f"{target!r} is not in the shared catalogue. Correct it, or leave it empty to keep "
                f"the item private.{_respelt(target, shared)}"
            )
        elif links.setdefault(item, target) != target:
            fault = (
                f"{item!r} has two links, {links[item]!r} and {target!r}. Remove one of its lines."
            )
        else:
            continue
        raise FedrecError(f"{table.place_of(row)}: {fault}")
    return links


def _unescaped(text: str, known: Collection[str]) -> str:
    """`fedrec match` puts an apostrophe before an id that starts like a formula."""
    return text[1:] if text not in known and text[:1] == "'" and text[1:] in known else text


def _respelt(text: str, known: Collection[str]) -> str:
    spelt_otherwise = near_miss([text], known)
    return " A spreadsheet may have respelt it: open the column as text." if spelt_otherwise else ""
