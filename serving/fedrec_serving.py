"""`fedrec` in the smaller install: the commands that need no training libraries."""

import click

from fedrec.cli import lists, live, measures
from fedrec.cli.common import HELP, progress, run_command, version_option
from fedrec.errors import FedrecError
from fedrec.store.run import RunFolder


class NoTraining:
    """Stands in for `experiments.cli.main.Training`."""

    @staticmethod
    def redraw_report(run: RunFolder) -> None:
        progress(f"The report of {run.path} was deleted. The whole fedrec can draw it again.")

    @staticmethod
    def changes_without_each(*given: object) -> None:
        raise FedrecError("--partners trains, which fedrec-serving cannot. Install all of fedrec.")


@click.group(
    context_settings=HELP | {"obj": NoTraining},
    commands=[*lists.COMMANDS, *measures.COMMANDS, *live.COMMANDS],
)
@version_option
def fedrec() -> None:
    """Serve and explain a run that the whole fedrec has trained.

    RUN is a run folder, or one client's folder. Left out, it is the latest run.
    """


def main() -> None:
    run_command(fedrec)
