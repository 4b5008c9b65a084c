"""Flags made from the settings, and one way to end on a user's mistake."""

import io
import logging
import os
import re
import sys
from collections.abc import Callable, Collection
from typing import Any, Literal, get_args, get_origin

import click

from fedrec.errors import FedrecError
from fedrec.settings import Options, flag

HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
run_argument = click.argument("run", required=False)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
version_option = click.version_option(package_name="fedrec", prog_name="fedrec")


def flags_of(options: type[Options], without: Collection[str] = ()) -> Decorator:
    """One flag for each setting. Pydantic validates; a flag that is not given arrives as None."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for name, field in reversed(options.model_fields.items()):
            if name in without:
                continue
            kinds = (field.annotation, *get_args(field.annotation))
            choices = [c for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]
            metavar = "N" if int in kinds else "NUMBER" if float in kinds else "TEXT"
            default = "" if field.default is None else f"  [default: {field.default}]"
            switch = field.annotation is bool
            command = click.option(
                flag(name), is_flag=switch, default=None, show_default=False,
                metavar=None if switch else f"[{'|'.join(choices)}]" if choices else metavar,
                help=f"{field.description}{'  [default: off]' if switch else default}",
            )(command)  # fmt: skip
        return command

    return decorate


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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        command.main(standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        print("Stopped. Training and GUARD go on from here with --resume.", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except MemoryError:
        sys.exit("Error: out of memory. Use less data, fewer factors or a larger machine.")
    except (FedrecError, OSError) as error:
        sys.exit(f"Error: {printable(error)}")
