"""After the rounds: hand out the model, build the lists, and measure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fedrec import limits
from fedrec.all_signals import FILES, signals_from
from fedrec.compute.parallel import stopwatch
from fedrec.evaluation import exposure, results
from fedrec.evaluation.task import EVALUATE
from fedrec.federation.calls import Call
from fedrec.federation.protocol import Packet
from fedrec.graph.build import description
from fedrec.models.svdpp import private
from fedrec.ranking.blend import blend_terms
from fedrec.registry import FROM_HOME, ranker_titles
from fedrec.store.run import RunFolder
from server.enrolment import Public
from server.guard.job import carry_over
from server.lists import build_lists, have_members_weigh
from server.modes import Mode

Metrics = dict[str, Any]


@dataclass
class Finishing:
    federation: Mode
    public: Public
    on_step: Callable[[str], None]

    @property
    def _run(self) -> RunFolder:
        return self.federation.run

    def _sources(self) -> dict[str, str]:
        return {name: name for name in FILES if self._run.server.has(name)}

    def lists(self, model_is_same: bool) -> tuple[Metrics, float]:
        """Publishes the shared signals. Returns what they are and cost, and their seconds."""
        run, federation = self._run, self.federation
        if model_is_same and run.server.has("graph") and run.has("metrics"):
            done = run.read("metrics")
            steps = [each["step"] for each in done["incomplete"]]
            if all(step.startswith(("round", "finish", "evaluate")) for step in steps):
                for name in filter(run.server.has, ("graph", "signals")):
                    federation.hand_out(name)
                return dict(done["graph"]), done["seconds"]["lists"]
        sums, sent = federation.channel.sums, federation.channel.bytes_up
        with stopwatch() as elapsed:
            if federation.settings.epsilon is not None:  # its graph came from the noised rounds
                have_members_weigh(federation, self._sources(), Packet())
                graph = run.server.read("graph")
            else:
                model = run.server.read_all(["model"])
                signals = build_lists(federation, self.public.catalogue, model, self.on_step)
                graph = signals.tables["graph"]
            seconds = elapsed()
        return {
            **description(graph),
            "sums": federation.channel.sums - sums,
            "bytes_up": federation.channel.bytes_up - sent,
            "blend": list(map(str, blend_terms(federation.settings))),
        }, seconds

    def formula(self, earlier: RunFolder | None, blended: bool) -> None:
        if self.federation.settings.epsilon is not None:  # its tables would need exact sums
            return
        if earlier and not self._run.has("metrics"):
            carry_over(self.federation, earlier, blended, self.on_step)
        elif self._run.server.has("ranker"):
            self.federation.hand_out("ranker")

    def measures(self, rounds: int, blend: list[str]) -> tuple[Metrics, Any]:
        """The figures of metrics.json, and the final model's "progress" if the clients gave one."""
        federation, settings = self.federation, self.federation.settings
        self.on_step("Measuring on the held-out rows")
        federation.spare_memory(len(self.public.catalogue) > limits.LARGE_CATALOGUE)
        request = Packet({"round": rounds, "sources": self._sources(), "blend": blend})
        federation.offer(Call.FINISH, request)
        figures: Metrics = {"rmse": None, "mae": None, "clients": []}
        progress = None
        if settings.epsilon is None or federation.sees_all:
            figures, progress = self._evaluate(rounds, bool(blend))
        if settings.epsilon is not None:
            figures["privacy"] = private.spent(settings, rounds) | {"covers_test_errors": False}
        if settings.target_item:
            figures |= exposure.measured(federation, list(figures["rankers"]))
        return figures, progress

    def _evaluate(self, rounds: int, blended: bool) -> tuple[Metrics, Any]:
        federation, public = self.federation, self.public
        offered = set(signals_from(public.catalogue, self._run.server.read_all(FILES)).names)
        if blended and federation.sees_all:  # a node's own blend's figures stay at home
            offered |= FROM_HOME.keys()
        rankers = [name for name in ranker_titles() if name in offered]
        total = federation.sum(
            EVALUATE,
            round=rounds,
            rankers=rankers,
            items=len(public.catalogue),
            rated=public.scale is not None,
        )
        figures = results.figures(total.sums, rankers, public.scale, federation.settings.at)
        figures["clients"] = [
            {"client": client, "name": public.names[client] if public.names else str(client)}
            | report
            for client, report in total.reports.items()
        ]
        figures["clients_not_evaluated"] = sorted(total.dropped)
        progress = total.sums.get("progress")
        return figures, progress if progress is not None and progress.any() else None
