"""MovieLens's tags, which only the report shows."""

from collections import Counter

from fedrec.data.readers.files import File
from fedrec.data.readers.names import TAGS, plain_name
from fedrec.data.readers.table import read_table
from fedrec.settings import FileOptions


def commonest_tags(file: File, count: int = 20) -> list[tuple[str, int]]:
    """The column named tag, or without a header the third, as in ML-10M. Else there are none."""
    table = read_table(file, TAGS, FileOptions())
    names = [plain_name(name) for name in table.names] or TAGS.roles[: len(table.columns)]
    if "tag" not in names:
        return []
    tags = table.columns[names.index("tag")].to_pylist()
    return Counter(tag.lower() for tag in tags if tag).most_common(count)
