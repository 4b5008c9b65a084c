"""The report's first screen, for a member's manager: four questions, each answered in words."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from experiments.report.members import scale_text, scales_differ
from fedrec.cli.tables import by_gain, counted, percent, ranker_title
from fedrec.data.sources import NAMES
from fedrec.evaluation.facts import Facts
from fedrec.limits import FEWEST_PEOPLE
from fedrec.serving.recommender import Recommender
from fedrec.settings import Settings
from fedrec.settings.addresses import is_database

MOST_NAMED = 4
SOURCES = {"sample": "the bundled MovieLens sample", "generated-10m": "generated ratings"}
HELD_OUT = {
    "time": "The newest rows were",
    "last": "Each user's last row was",
    "random": "A random part of the rows was",
    "kfold": "One fold of the rows was",
}
VERDICTS = {
    "loses": "It made the lists worse for {}.",
    "no gain shown": "For {}, any difference is within chance.",
    "too few users to tell": "Joining changed too few tested users' hits to tell for {}.",
    "serves its own lists": "For {}, it did not help on trial rows, so own lists are served.",
}


def _listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        return counted(len(names), "member")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _name(member: str) -> str:
    return f"member {member}" if member.isdecimal() else member


def _source(settings: Settings, record: Mapping[str, Any]) -> str:
    members = counted(settings.clients, "member")
    if "client" in record:
        night = " It was trained at home, on the tables of a shared run." * ("shared" in record)
        return f"This is one member's own part of a run of {members}.{night}"
    if record["deployed"]:
        return f"The run has {members}, whose rows stayed on their own machines."
    if settings.client_files:
        return f"This is a simulation of {members}, each with a file of its own."
    name = "a database" if is_database(settings.dataset) else Path(settings.dataset).name
    name = SOURCES.get(name, name) if settings.dataset in NAMES else name
    how = f"by its column {settings.client_column} " if settings.client_column else ""
    parts = "one member for each user" if settings.user_clients else members
    return f"This is a simulation: {name} is divided {how}into {parts}."


def held_out_sentence(settings: Settings) -> str:
    held = (
        "The rows of a separate file were"
        if settings.test
        else HELD_OUT[settings.split or "random"]
    )
    return f"{held} hidden from training, to test on."


def _items(facts: Sequence[Facts], shared: int) -> str:
    private, text = (
        sum(each["private"] for each in facts),
        f"The shared catalogue has {counted(shared, 'item')}.",
    )
    if not private:
        return text
    whose = "the member's" if len(facts) == 1 else "the members'"
    own = sum(each["items"] for each in facts)
    linked = f"Of {whose} {own:,} items, {own - private:,} are linked to it"
    return f"{text} {linked}, and {private:,} {'is' if private == 1 else 'are'} private."


def data(served: Recommender, metrics: Mapping[str, Any], members: dict[str, Facts]) -> str:
    trained, facts = served.trained, list(members.values())
    settings, sentences = trained.settings, [_source(trained.settings, trained.run.record())]
    if facts or "train_ratings" in metrics:
        pairs = sum(each["pairs"] for each in facts) if facts else metrics["train_ratings"]
        rows = (
            counted(pairs, "rating")
            if trained.scale
            else f"{counted(pairs, 'pair')} of a user and an item"
        )
        users = sum(each["users"] for each in facts) or round(trained.signals.users)
        rows += f", from {counted(users, 'user')}" * bool(users)
        sentences.append(f"Training had {rows}.")
    if scales_differ(members):
        sentences.append("Each member rates on a scale of its own.")
    elif facts and facts[0]["scale"]:
        sentences.append(f"Ratings go from {scale_text(facts[0]['scale'])}.")
    sentences.append(_items(facts, len(trained.catalogue)))
    if times := [time for each in facts for time in each["period"] or ()]:
        first, last = (datetime.fromtimestamp(t, UTC) for t in (min(times), max(times)))
        sentences.append(f"The rows run from {first:%B %Y} to {last:%B %Y}.")
    if metrics.get("test_ratings"):
        sentences.append(held_out_sentence(settings))
    return " ".join(sentences)


def training(served: Recommender, metrics: Mapping[str, Any], serving: str) -> str:
    trained, learnt = served.trained, []
    if trained.model:
        what = "that predicts ratings" if trained.scale else "of what each user takes next"
        name = "SVD++" if trained.settings.model == "svdpp" else trained.settings.model
        rounds = len(metrics["rounds"]) or metrics.get("rounds_done", 0)
        name += f", in {counted(rounds, 'round')}" * bool(rounds)
        learnt.append(f"a model {what} ({name})")
    if trained.signals.has("graph"):
        learnt.append("a table of which items go together")
    ranking = {
        "blend": "Each member ranks its lists by a blend of that and of what its own rows say.",
        "guard": "The lists are ranked by a formula that GUARD found; it is shown below.",
    }.get(serving, f"The lists are ranked by {ranker_title(serving)}.")
    return f"Together, the members trained {' and '.join(learnt)}. {ranking}"


def _loses_to_best_sellers(gain: Mapping[str, Any]) -> bool:
    return bool(gain["users"] >= FEWEST_PEOPLE and gain["popularity"] > gain["joined"])


def joining(gains: Sequence[Mapping[str, Any]], served: Recommender, tested: bool) -> str:
    if not served.members.all:
        return (
            "Each member measures that at home, and the server is not told. On a node, "
            "the command fedrec report gives the answer."
        )
    if not gains:
        why = (
            "this run compares no lists by member" if tested else "no rows were held out to test on"
        )
        return f"That is not known, since {why}."
    ordered, sentences = by_gain(gains), []
    if better := [each for each in ordered if each["verdict"] == "gains"]:
        sizes = " to ".join(
            dict.fromkeys(percent(each["gain"]) for each in (better[-1], better[0]))
        )
        named = [f"{_name(each['client'])} ({percent(each['gain'])})" for each in better]
        who = _listed(named) + f" ({sizes})" * (len(better) > MOST_NAMED)
        sentences.append(
            f"Yes, for {who}: the lists score that much higher than the better of the member's "
            "lists alone and its own best sellers."
        )
    for verdict, words in VERDICTS.items():
        if names := [_name(each["client"]) for each in ordered if each["verdict"] == verdict]:
            sentences.append(words.format(_listed(names)))
    if names := [_name(each["client"]) for each in ordered if _loses_to_best_sellers(each)]:
        sentences.append(f"For {_listed(names)}, own best sellers scored above the served lists.")
    return " ".join(sentences)
