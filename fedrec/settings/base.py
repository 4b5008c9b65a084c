"""Validated settings, from which flags, Flower's run config and run.json are made."""

import shlex
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedrec.errors import FedrecError


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def setting(default: Any, description: str, **bounds: Any) -> Any:
    return Field(default, description=description, **bounds)


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate. Keys may be spelt with hyphens; an empty text stands for the default."""
        given = {key.replace("-", "_"): value for key, value in values.items() if value != ""}
        try:
            return cls(**given)
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                reason = "There is no such setting"
            if problem["loc"]:
                reason = f"{flag(str(problem['loc'][0]))} {problem['input']}: {reason}"
            raise FedrecError(f"{reason}.") from None

    def changed(self, **changes: Any) -> Self:
        return self.of(self.model_dump() | changes)

    def differences(self, earlier: Self, ignoring: frozenset[str] = frozenset()) -> list[str]:
        return [
            f"{flag(name)} was {getattr(earlier, name, None)}, now {value}"
            for name, value in self.model_dump().items()
            if name not in ignoring and value != getattr(earlier, name, None)
        ]


def as_flags(values: Mapping[str, Any]) -> str:
    words: list[str] = []
    for name, value in values.items():
        words += [flag(name)] if value is True else [flag(name), str(value)]
    return shlex.join(words)


def refuse_conflicts(conflicts: Mapping[str, object]) -> None:
    """For a validator: raise the first message whose condition holds."""
    for message, holds in conflicts.items():
        if holds:
            raise ValueError(message)
