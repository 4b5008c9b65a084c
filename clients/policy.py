"""What a node's owner demands of every upload, whatever the server asks for."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from pydantic import model_validator

from clients.node import Node, Refusal
from fedrec.deployment.credentials import fingerprint, parse_identity
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import SumTask
from fedrec.limits import FEWEST_MEMBERS
from fedrec.models.svdpp import private
from fedrec.settings import Options, Settings, flag, setting

log = logging.getLogger("fedrec")
CONSENT = 'its owner sets "allow-unmasked": true in node.json'
EXACT = (
    'it uploads only noised sums, unless its owner sets "allow-exact": true in node.json; '
    "a run without --exact needs no consent"
)
TRUST = "its owner can accept the new set with `fedrec federation trust`"
FIRST_PARTNERS = (
    "From now on this node masks only with these %d partner(s). Ask each of them, but not through "
    "the server, whether their node shows the same fingerprint: %s"
)


def _too_few(members: int, fewest: int) -> str:
    if members == 1:
        return f"masks hide nothing in a run of one node; it takes part only if {CONSENT}"
    if members == 2 and fewest == FEWEST_MEMBERS:
        return (
            "with two nodes, masks hide nothing from the partner; it takes part only if its owner "
            'sets "min-clients": 2 in node.json'
        )
    return (
        f"it needs {fewest} members, and the run has {members}; its owner can allow fewer with "
        '"min-clients" in node.json, or drop a partner for good with `fedrec federation trust`'
    )


@contextmanager
def hiding_failures(node: Node, settings: Settings) -> Iterator[None]:
    """A server could craft a request that fails only for a node that holds a certain item.

    Refusals are hidden too: whether the work got as far as one may depend on the rows.
    """
    try:
        yield
    except Exception as error:
        if not node.is_protected(settings):
            raise
        log.error("%s (The server is not told which node failed.)", error)


class Policy(Options):
    allow_exact: bool = setting(False, "Upload masked sums without noise, if a run asks for that.")
    allow_unmasked: bool = setting(False, "Upload exact sums unmasked, if a run asks for that.")
    require_secure: bool = setting(False, "Upload nothing unmasked, which is the default too.")
    min_clients: int | None = setting(
        None, "The fewest members of a run. Default: all of its partners, and at least three.", ge=1
    )
    partner_keys: str | None = setting(None, "The folder of its partners' .pub files.")
    no_item_pairs: bool = setting(False, "Upload no table that says which items go together.")
    max_epsilon: float | None = setting(None, "Upload only noised sums, up to this total.", gt=0)
    max_delta: float = setting(1e-5, "The delta at which that total is counted.", gt=0, lt=1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.allow_unmasked and (self.require_secure or (self.min_clients or 1) > 1):
            raise ValueError("allow-unmasked contradicts require-secure and min-clients")
        if self.allow_exact and self.max_epsilon:
            raise ValueError("allow-exact contradicts max-epsilon")
        return self

    @classmethod
    def of_node(cls, node: Node) -> Self:
        return cls.of(
            {k: v for k, v in node.config.items() if k.replace("-", "_") in cls.model_fields}
        )

    def fewest_members(self, node: Node, begun: bool = False) -> int:
        """A run that has `begun` keeps its members, though the node may have more partners now."""
        if self.allow_unmasked:
            return 1
        if self.min_clients:
            return max(self.min_clients, 2)
        everyone = 0 if begun else len(node.partners.pinned()) or node.clients
        return max(everyone, FEWEST_MEMBERS)

    def check_members(self, node: Node, request: Packet, begun: bool) -> None:
        """A node that knows no partners yet keeps the first members that it accepts."""
        partners, pinned = node.partners, node.partners.pinned()
        members: list[str] = request.config.get("members", [])
        admitted = list(dict.fromkeys([*members, *request.config.get("admitted", [])]))
        well_formed = all(each and parse_identity(each.encode()) == each for each in admitted)
        if not well_formed or len(set(members)) < len(members):
            raise Refusal("the run's members are not a list of different keys")
        if partners.own_identity not in members:
            raise Refusal("it is not among the run's members")
        if pinned and not begun:
            partners.note_offer(admitted)
        if pinned and not pinned >= set(members):
            raise Refusal(f"the run has a member that is not among its partners; {TRUST}")
        if len(members) < (fewest := self.fewest_members(node, begun)):
            raise Refusal(_too_few(len(members), fewest))
        if not pinned:
            partners.pin(members)
            log.warning(FIRST_PARTNERS, len(members) - 1, fingerprint(*members))

    def check_unmasked(self, node: Node) -> None:
        if node.deployed and not self.allow_unmasked:
            raise Refusal(f"it uploads nothing unmasked, unless {CONSENT}")

    def _check_exact(self) -> None:
        if self.max_epsilon is not None:
            most = f"{self.max_epsilon:g}"
            raise Refusal(f"this node takes part only with an epsilon of at most {most}")
        if not (self.allow_exact or self.allow_unmasked):
            raise Refusal(EXACT)

    def check_task(self, node: Node, task: SumTask) -> None:
        if task.item_pairs and self.no_item_pairs:
            raise Refusal("this node uploads no table of item pairs; --lists low-rank needs none")
        if node.deployed and task not in private.RELEASES:
            self._check_exact()

    def check_run(self, node: Node, settings: Settings, request: Packet) -> None:
        """Refuse at the start what would be refused later. This is a courtesy, not the guard."""
        for name in settings.simulation_only:
            raise Refusal(f"{flag(name)} exists in a simulation only")
        if settings.secure:
            self.check_members(node, request, node.folder(request).has("members"))
        else:
            self.check_unmasked(node)
        if settings.epsilon is None:
            self._check_exact()
        elif not settings.secure:
            raise Refusal("noise protects a user only under masks")
        for release in private.plan(settings):
            self.check_task(node, private.task_of(release))
