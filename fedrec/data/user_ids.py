"""A user is a member and an id. Under --prefix-users, a run knows them by both in one text."""


def prefixed_id(member: str, user: str) -> str:
    return f"{member}/{user}"
