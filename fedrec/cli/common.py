"""Flags made from the settings, and one way to end on a user's mistake."""

import io
import logging
import os
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import Any, Literal, get_args, get_origin

import click

from fedrec.errors import FedrecError
from fedrec.settings import TOPICS, FileOptions, GuardSettings, Options, flag
from fedrec.settings.addresses import is_database, without_password
from fedrec.version import __version__

HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}
COMMON = (  # the flags that the help of a command that trains puts first
    *("dataset", "items", "client_files", "clients", "test_size", "out", "resume"),
    *("rounds", "model", "strategy", "engine", "epsilon"),
)
run_argument = click.argument("run", required=False)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
user_data_option = click.option(
    "--user-data/--no-user-data", default=None,
    help="Whether report.html shows real users. Default: only those of a built-in public set.",
)  # fmt: skip
version_option = click.version_option(__version__, prog_name="fedrec")


class TopicOption(click.Option):
    """A flag that `--help` lists under a heading."""

    def __init__(self, *names: Any, topic: str, **details: Any) -> None:
        super().__init__(*names, **details)
        self.topic = topic


def _options(options: type[Options], topic: str, without: Collection[str]) -> list[TopicOption]:
    """One flag for each setting. Pydantic validates; a flag that is not given arrives as None."""
    made = []
    for name, field in options.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        choices = [c for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]
        metavar = "N" if int in kinds else "NUMBER" if float in kinds else "TEXT"
        switch = field.annotation is bool
        default = "" if field.default is None or switch else f"  [default: {field.default}]"
        spelt = "--secure/--no-secure" if name == "secure" else flag(name)  # its default varies
        option = TopicOption(
            [spelt], topic=topic, is_flag=switch, default=None, show_default=False,
            metavar=None if switch else f"[{'|'.join(choices)}]" if choices else metavar,
            help=f"{field.description or name.replace('_', ' ').capitalize()}{default}",
        )  # fmt: skip
        made += [] if name in without else [option]
    return made


class SettingsCommand(click.Command):
    """A command with flags made from settings, which `--help` shows by topic.

    Those of strategies and models are added on first use, since that loads the plug-ins.
    """

    def __init__(
        self, *arguments: Any, topics: Mapping[str, type[Options]], strategies: bool = False,
        without: Collection[str] = (), **details: Any,
    ) -> None:  # fmt: skip
        super().__init__(*arguments, **details)
        self.params += [
            each for topic, kind in topics.items() for each in _options(kind, topic, without)
        ]
        self._strategies_wanted = strategies

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if self._strategies_wanted:
            from fedrec.strategies import all_strategies, model_settings

            self.params = [p for p in self.params if not getattr(p, "topic", "").startswith("--")]
            topics: dict[str, type[Options]] = {
                f"--strategy {name}": each.Settings for name, each in all_strategies().items()
            }
            topics["--model: any Keras model"] = model_settings()["mf"]
            topics |= {f"--model {name}": each for name, each in model_settings().items()}
            for topic, options in topics.items():
                self.params += _options(options, topic, [str(each.name) for each in self.params])
        return super().get_params(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        by_topic: dict[str, list[tuple[str, str]]] = {"Common": [], "Options": []}
        for each in self.get_params(ctx):
            if isinstance(each, click.Option) and (record := each.get_help_record(ctx)):
                is_common = self._strategies_wanted and each.name in COMMON
                topic = "Common" if is_common else getattr(each, "topic", "Options")
                by_topic.setdefault(topic, []).append(record)
        for topic, records in filter(itemgetter(1), by_topic.items()):
            with formatter.section(topic):
                formatter.write_dl(records)


# The keywords of `click.command` for one that reads a table, and for one that trains.
READS: dict[str, Any] = {"cls": SettingsCommand, "topics": {"Reading files": FileOptions}}
TRAINS: dict[str, Any] = {"cls": SettingsCommand, "topics": TOPICS, "strategies": True}
EVOLVES: dict[str, Any] = {"cls": SettingsCommand, "topics": {"Evolution": GuardSettings}}


def progress(text: str) -> None:
    print(text, file=sys.stderr)


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def printable(text: object) -> str:
    """Data as text: control characters, which a terminal would obey, are spelt out."""
    controls = "[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(controls, lambda found: ascii(found[0])[1:-1], str(text))


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def run_command(command: click.Command) -> None:
    log = logging.getLogger("fedrec")
    log.handlers, log.propagate = [_Warnings()], False
    log.setLevel(logging.INFO)
    if sys.stdout is None:
        sys.exit("Error: standard output is closed. Redirect it to a file, or to /dev/null.")
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        command.main(standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        text = shown.getvalue()
        for word in filter(is_database, sys.argv):  # click quotes a misplaced argument
            text = text.replace(word, without_password(word))
        sys.stderr.write(text)
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        print("Stopped. Training and GUARD go on from here with --resume.", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ModuleNotFoundError as error:
        sys.exit(
            f"Error: this command needs {error.name}, which fedrec-serving leaves out. "
            "Install all of fedrec in its place: `pip install .` in its folder."
        )
    except MemoryError:
        sys.exit("Error: out of memory. Use less data, fewer factors or a larger machine.")
    except (FedrecError, OSError) as error:
        with suppress(OSError):  # what stdout could not take must not fail again at exit
            try:
                sys.stdout.flush()
            except OSError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"Error: {printable(error)}")
