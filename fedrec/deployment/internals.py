"""Reaching into another package by name, in a way that can say what an upgrade has moved."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Internals:
    used: Mapping[str, tuple[str, ...]]  # each "module:name", with the parameters that it must have

    def get(self, name: str) -> Any:
        assert name in self.used
        module, attribute = name.split(":")
        return getattr(import_module(module), attribute)

    def set(self, name: str, value: object) -> None:
        self.get(name)
        module, attribute = name.split(":")
        setattr(import_module(module), attribute, value)

    def problems(self) -> list[str]:
        """What the installed package no longer has in the form that is expected."""
        problems = []
        for name, parameters in self.used.items():
            try:
                found = self.get(name)
            except (ImportError, AttributeError):
                problems.append(f"{name} is gone")
                continue
            offered = inspect.signature(found).parameters if parameters else ()
            problems += [f"{name} has no {each}" for each in parameters if each not in offered]
        return problems
