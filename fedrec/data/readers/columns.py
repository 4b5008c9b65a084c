"""Which column plays which role: by flag, then by name, and without a header by place."""

from fedrec.data.readers.feedback_columns import find_feedback, find_time
from fedrec.data.readers.id_columns import find_ids
from fedrec.data.readers.item_columns import find_item_columns
from fedrec.data.readers.names import ITEMS, Form
from fedrec.data.readers.search import ColumnSearch
from fedrec.data.readers.table import Table
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions


def find_roles(table: Table, form: Form, options: FileOptions) -> dict[str, int]:
    """Each role's place among the table's columns. May add to the table's notes."""
    if not len(table):
        raise FedrecError(f"{table.source} has a header but no rows.")
    width = len(table.columns)
    if width < len(form.required):
        raise FedrecError(
            f"{table.source} has {width} column(s), and needs {' and '.join(form.required)}. "
            "Check the file, or give --delimiter."
        )
    search = ColumnSearch(table, form, options)
    if form == ITEMS:
        find_item_columns(search)
    else:
        find_ids(search)
        if "rating" in form.roles:
            find_feedback(search)
        elif "time" in form.roles:
            find_time(search)
    return {role: search.roles[role] for role in form.roles if role in search.roles}
