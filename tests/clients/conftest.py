import pytest

from tests.support import generated_frame, generated_items


@pytest.fixture
def node_files():
    table = generated_frame()
    for number, part in table.groupby(table.user.str[7:].astype(int) % 3):
        part.to_csv(f"{number}.csv", index=False)
    generated_items().to_csv("items.csv", index=False)
