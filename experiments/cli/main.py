"""`fedrec`: all commands in one group. A command imports what it needs only when it runs."""

from collections.abc import Callable
from contextlib import suppress

import click

from experiments.cli import federation, retrain, studies
from fedrec.cli import lists, live, matching, measures
from fedrec.cli.common import HELP, run_command, version_option
from fedrec.errors import FedrecError
from fedrec.store.run import RunFolder

COMMANDS = [
    *lists.COMMANDS,
    *measures.COMMANDS,
    *live.COMMANDS,
    *matching.COMMANDS,
    *studies.COMMANDS,
    retrain.retrain,
    federation.group,
]


class Training:
    """What some commands need of this package, which they may not import."""

    @staticmethod
    def redraw_report(run: RunFolder) -> None:
        with suppress(FedrecError):  # `fedrec report` can draw it later
            from experiments.report.page import write_report

            with run.locked():
                write_report(run)

    @staticmethod
    def show_deployed(run: RunFolder, trained: bool) -> None:
        from experiments.report.closing import show_deployed, show_deployed_guard

        (show_deployed if trained else show_deployed_guard)(run)

    @staticmethod
    def changes_without_each(
        run: RunFolder, on_step: Callable[[str], None]
    ) -> list[dict[str, float | None]]:
        from experiments.studies.partners import changes_without_each

        return changes_without_each(run, on_step)


@click.group(context_settings=HELP | {"obj": Training}, commands=COMMANDS)
@version_option
def fedrec() -> None:
    """Recommend, explain, serve and compare. Train first with `experiment`.

    RUN is a run folder, or one client's folder. Left out, it is the latest run.
    """


def main() -> None:
    run_command(fedrec)
