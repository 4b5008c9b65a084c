"""The manual's examples, in reading order and in one folder."""

import re
import shlex
import subprocess
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import click
import pandas as pd
import pytest

from experiments.cli.experiment import experiment
from experiments.cli.main import fedrec
from fedrec.data import sources
from tests.support import PROJECT, cli

README = PROJECT / "README.md"
INDEX = PROJECT / "docs/README.md"
PAGES = [INDEX, *map(INDEX.with_name, re.findall(r"^\| \[.*?\]\((.*?)\)", INDEX.read_text(), re.M))]


def blocks(pages):
    return [
        found
        for page in pages
        for found in re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```", page.read_text(), re.M | re.S)
    ]


@pytest.mark.slow(110)
def test_the_examples_run(monkeypatch):
    Path("small").mkdir()  # the sample's first users and most rated films
    ratings, films = (
        pd.read_csv(sources._sample_folder() / f"{n}.csv.gz") for n in ("ratings", "movies")
    )
    films = films[films.movieId.isin(ratings.movieId.value_counts().index[:300])]
    ratings[ratings.movieId.isin(films.movieId) & (ratings.userId < 200)].to_csv(
        "small/ratings.csv.gz", index=False
    )
    films.to_csv("small/movies.csv.gz", index=False)
    monkeypatch.setattr(sources, "_sample_folder", Path("small").resolve)
    assert set(PAGES) == set((PROJECT / "docs").glob("*.md"))
    names = {}
    for kind, file, text in blocks(PAGES):
        if file:
            Path(file).write_text(text)
        elif kind == "python":
            exec(text, names)
        for line in text.splitlines() if kind == "sh" else ():
            program, *words = shlex.split(line)
            if program == "export":
                monkeypatch.setenv(*words[0].split("="))
            elif program == "printf":
                subprocess.run(line, shell=True, check=True)
            else:
                done = cli(program, *words)
                assert not done.failed, (line, done.err)


def test_the_other_commands_parse_and_the_links_lead_somewhere():
    lines = [
        line
        for kind, _, text in blocks([README, *PAGES])
        if kind == "shell"
        for line in text.splitlines()
    ]
    for program, *words in (shlex.split(line, comments=True) for line in lines):
        command = {"experiment": experiment, "fedrec": fedrec}.get(program)
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        assert command is None or command.make_context(program, words)
    for page in (README, PROJECT / "CONTRIBUTING.md", *PAGES):
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_the_readmes_list_is_the_one_that_is_printed(sample_run):
    def cells(text):
        return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]

    command = re.search(r"^fedrec (recommend .*)", README.read_text(), re.M)[1]
    name, *flags = shlex.split(command, comments=True)
    _, columns, _, *rows = cells(cli("fedrec", name, sample_run, *flags).out)
    printed = [dict(zip(columns, row, strict=False)) for row in rows]
    headings, *shown = cells(next(text for kind, _, text in blocks([README]) if kind == "text"))
    lines = ["|".join(row.get(heading, "") for heading in headings) for row in printed]
    assert shown
    for row in shown:  # the README cuts a long cell with "..."
        pattern = re.escape("|".join(row)).replace(re.escape("..."), ".*")
        assert any(re.fullmatch(pattern, line) for line in lines), (row, lines)


def test_the_code_map_names_what_exists():
    named = re.findall(
        r"`([\w/]+\.py)`, `((?:\w+\.)?\w+)(?<!\.py)`", (PROJECT / "docs/code-map.md").read_text()
    )
    assert len(named) > 15
    for file, name in named:
        assert attrgetter(name)(import_module(file.removesuffix(".py").replace("/", ".")))
