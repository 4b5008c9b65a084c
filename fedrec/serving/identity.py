"""Who is meant by a user's id and, perhaps, a member's name. Every command and route asks here."""

from typing import NamedTuple

from fedrec.data.user_ids import prefixed_id
from fedrec.errors import Conflict
from fedrec.serving.members import Member, Members


class Identity(NamedTuple):
    user: str  # the id by which the run knows them, or will
    member: Member | None  # None for a newcomer whose member was not named
    is_known: bool


class OtherMember(Conflict):
    """The user is not of the member that was named."""


def identify(members: Members, user: object, client: object = None) -> Identity:
    """Under --prefix-users an id may come with its member's prefix, or as its own file has it."""
    given, named = members.spelt_user(user), None if client is None else members.named(client)
    if members.prefix_users:
        return _among_prefixed(members, given, named)
    home = members.home_of(given)
    if home and named and home is not named:
        raise OtherMember(
            f"User {given[:100]!r} belongs to member {home.name}, not to {named.name}."
        )
    return Identity(given, home or named, home is not None)


def _among_prefixed(members: Members, given: str, named: Member | None) -> Identity:
    among = [named] if named else members.all
    spellings = [(prefixed_id(each.name, given), each) for each in among]
    spellings += [(given, each) for each in among]
    known = [(text, each) for text, each in spellings if members.home_of(text) is each]
    names = dict.fromkeys(each.name for _, each in known)
    if known and not named and known[0][0] != given:  # else a forgetting would hand their id on
        gone = members.forgotten().among(text for text, _ in spellings if text != given)
        names |= dict.fromkeys(each.name for text, each in spellings if text in gone)
    if len(names) > 1:
        raise Conflict(
            f"The members {' and '.join(names)} each have or had a user {given[:100]!r}. Name the "
            f"member as --client, or write the id as {known[0][0][:200]!r}."
        )
    if known:
        return Identity(*known[0], is_known=True)
    by_prefix = next((m for m in members if given.startswith(prefixed_id(m.name, ""))), None)
    if by_prefix and named and by_prefix is not named:
        raise OtherMember(
            f"User {given[:100]!r} belongs to member {by_prefix.name}, not to {named.name}."
        )
    if by_prefix:
        bare = members.spelt(given.removeprefix(prefixed_id(by_prefix.name, "")))
        user = prefixed_id(by_prefix.name, bare)
        return Identity(user, by_prefix, is_known=members.home_of(user) is by_prefix)
    return Identity(prefixed_id(named.name, given) if named else given, named, is_known=False)
