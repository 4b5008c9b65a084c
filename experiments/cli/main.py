"""`fedrec`: use a trained run. A command imports what it needs only when it runs."""

import click

from experiments.cli import federation, lists, live, studies
from experiments.cli.common import HELP, run_command, version_option

COMMANDS = [*lists.COMMANDS, *live.COMMANDS, *studies.COMMANDS, federation.group]


@click.group(context_settings=HELP, commands=COMMANDS)
@version_option
def fedrec() -> None:
    """Recommend, explain, serve and compare. Train first with `experiment`.

    RUN is a run folder, or one client's folder. Left out, it is the latest run.
    """


def main() -> None:
    run_command(fedrec)
