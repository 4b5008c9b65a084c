"""A grid of methods on one split, beside the two things that federation is an answer to."""

import hashlib
import itertools
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from experiments.inputs import as_files
from experiments.report.summary import held_out_sentence
from experiments.simulation.driver import train_quietly
from experiments.simulation.frames import data_of, method_of
from experiments.simulation.pooled import pooled_data
from experiments.studies import comparison_tables
from experiments.studies.baselines import METHODS
from experiments.studies.measures import Result, measure, measure_baseline, merged
from experiments.studies.sweep import Trials, one_feedback, settings_grid, values_in
from fedrec.cli.tables import Table
from fedrec.data.dataset import Simulation
from fedrec.data.readers.files import only_file
from fedrec.data.sources import with_absolute_paths
from fedrec.errors import FedrecError, quiet
from fedrec.plugins import plugins_digest
from fedrec.registry import ranker_titles
from fedrec.settings import TOPICS, Settings, flag
from fedrec.settings.run import FEATURES
from fedrec.store.files import read_json, replacing, write_json
from fedrec.store.run import RunFolder
from fedrec.strategies import BUILT_IN, all_strategies, model_settings, resolve, without_foreign

AXES = {
    "strategies": "strategy", "models": "model", "clients": "clients",
    "partitions": "partition", "seeds": "seed",
}  # fmt: skip
DATA_SETTINGS = {
    name for topic in ("Data", "Test split", "Reading files") for name in TOPICS[topic].model_fields
} | {"client_files", "client_column", "prefix_users", "repeats", "at"}
DATA_SETTINGS -= set(FEATURES)  # they are a model's
# A setting that means something only with some values of another.
NEEDS = {
    "concentration": ("partition", ["dirichlet"]),
    "attackers": ("attack", ["promote", "noise"]),
}
MANIFEST = ".written.json"


def _takes_a_list(name: str) -> bool:
    """Free text, such as a path or a scale, may hold commas of its own."""
    kinds: list[Any] = [Settings, *(strategy.Settings for strategy in all_strategies().values())]
    kinds += model_settings().values()
    annotation = next(
        (kind.model_fields[name].annotation for kind in kinds if name in kind.model_fields), str
    )
    return name == "split_at" or (
        name != "decimal" and str not in (annotation, *get_args(annotation))
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _trained(path: Path, settings: dict[str, Any]) -> RunFolder:
    with as_files(settings) as given, quiet():  # its files are ours, and not the user's
        return train_quietly(path, given)


def _alone(run: RunFolder, scratch: Path, sampled: int | None) -> Result:
    """Each client trains the same method on its own rows only."""
    parts = []
    for index, client in enumerate(run.clients()):
        data = data_of(run, [client])
        if len(data["dataset"]):
            parts.append(
                (index, measure(_trained(scratch / str(index), method_of(run) | data), sampled))
            )
    return merged(parts)


class Comparison:
    def __init__(
        self,
        out: Path,
        given: dict[str, Any],
        trials: Trials,
        on_step: Callable[[str], None],
    ) -> None:
        self.out, self.on_step, self.trials = out, on_step, settings_grid(trials)
        self.sampled: int | None = given.pop("sampled", None)
        if self.sampled is not None and self.sampled < int(given.get("at") or Settings().at):
            raise FedrecError("--sampled must be at least --at, the list's length. Give 99.")
        self.axes = {AXES[name]: values_in(given.pop(name)) for name in AXES if name in given}
        listed = [n for n, value in given.items() if "," in str(value) and _takes_a_list(n)]
        self.axes |= {name: given.pop(name).split(",") for name in listed}
        self.given = {"split_seed": 0} | with_absolute_paths(given)
        self.given |= one_feedback(self.given, self.axes.get("model") or trials.get("model", []))

    def _cells(self, rated: bool, clients: int) -> list[dict[str, Any]]:
        """Each strategy takes only the settings that it has."""
        private = "epsilon" in {*self.given, *self.axes, *self.trials[0]}
        own = {"dropout", "upload_bits", "aggregate"} & {*self.given, *self.axes}
        usual = ["fedavg", "bayes"] if rated and not own else ["private" if private else "fedavg"]
        axes: dict[str, list[Any]] = {"strategy": usual, "clients": [clients], "seed": [0, 1, 2]}
        axes |= self.axes
        cells: list[dict[str, Any]] = []
        used = set[str]()
        for values, trial in itertools.product(itertools.product(*axes.values()), self.trials):
            cell = without_foreign(self.given | dict(zip(axes, values, strict=True)) | trial)
            if cell["strategy"] in BUILT_IN.keys() - {"fedavg", "flower"}:
                cell.pop("model", None)
            if cell["strategy"] != "private":
                cell.pop("epsilon", None)
            used |= cell.keys()
            if self.sampled and cell.get("model") in model_settings():
                cell.setdefault("lists", "off")  # a paper's row is the model's own
            for name, (other, values) in NEEDS.items():
                if name in cell and len(self.axes.get(other, ())) > 1 and cell[other] not in values:
                    del cell[name]
            if (whole := resolve(cell).model_dump()) not in cells:
                cells.append(whole)
        if unused := {*self.given, *self.axes, *self.trials[0]} - used - {"model"}:
            raise FedrecError(
                f"{flag(min(unused))} has no effect with these --strategies and --models."
            )
        return cells

    def _cell(
        self, settings: dict[str, Any], name: str, fingerprint: str, with_others: bool
    ) -> dict[str, Result]:
        fingerprint += "".join(
            _digest(only_file(settings[n]).read(False)) for n in FEATURES if settings[n]
        )
        key = json.dumps(
            [
                settings,
                fingerprint,
                with_others,
                self.sampled,
                list(ranker_titles()),
                plugins_digest(),
            ],
            sort_keys=True,
        )
        path = self.out / "cells" / f"{_digest(key.encode())}.json"
        self.on_step(
            f"{'Already done' if path.exists() else 'Training'}: {name}, seed {settings['seed']}"
        )
        if not path.exists():
            with tempfile.TemporaryDirectory() as folder:
                scratch = Path(folder)
                run = train_quietly(scratch / "federated", settings)
                results = {"federated": measure(run, self.sampled)}
                if with_others:
                    pooled = method_of(run) | data_of(run, run.clients())
                    results["pooled"] = measure(_trained(scratch / "pooled", pooled), self.sampled)
                if with_others and not settings["user_clients"]:
                    results["alone"] = _alone(run, scratch, self.sampled)
            write_json(path, {"settings": settings, "results": results}, 0o600, indent=None)
        return dict(read_json(path)["results"])

    def _baselines(self, general: dict[str, Any], fingerprint: str) -> dict[str, Result]:
        key = json.dumps([resolve(general).model_dump(), fingerprint, self.sampled], sort_keys=True)
        if not (path := self.out / "baselines" / f"{_digest(key.encode())}.json").exists():
            self.on_step("Tuning popularity and EASE on pooled data")
            pooled = pooled_data(**general)
            write_json(
                path,
                {name: measure_baseline(name, pooled, self.sampled) for name in METHODS},
                0o600,
                indent=None,
            )
        return dict(read_json(path))

    def _require_own_files(self) -> None:
        """Only what a comparison wrote, and nobody has changed since, may be replaced."""
        manifest = self.out / MANIFEST
        written = read_json(manifest) if manifest.exists() else {}
        earlier_release = not manifest.exists() and any(self.out.glob("cells/*.json"))
        for name in comparison_tables.FILES:
            path = self.out / name
            if (
                path.exists()
                and not earlier_release
                and _digest(path.read_bytes()) not in written.get(name, ())
            ):
                raise FedrecError(
                    f"{path} is not as `fedrec compare` left it. Move it, or choose another --out."
                )

    def run(self) -> list[Table]:
        self._require_own_files()
        general = {k: v for k, v in self.given.items() if k in DATA_SETTINGS}
        simulation = Simulation(resolve(general))
        dataset = simulation.dataset
        if not len(dataset.test):
            raise FedrecError("A comparison needs held-out rows. Raise --test-size.")
        cells = self._cells(
            not dataset.train.is_events, len(simulation.names) or Settings().clients
        )
        varied = [n for n in {**self.axes, **self.trials[0]} if n not in (*AXES.values(), "engine")]
        # A setting that only some of the methods have must stand in their names.
        varied += [
            n
            for n in self.given
            if len({without_foreign(c).get(n) for c in cells}) > 1 and n not in varied
        ]
        labels = [
            comparison_tables.label(cell, varied, not dataset.train.is_events) for cell in cells
        ]
        methods = [label._replace(clients="", partition="") for label in labels]
        reference = next((method for method in methods if method.model == "svdpp"), methods[0])
        rows: dict[comparison_tables.Label, dict[int, Result]] = defaultdict(dict)
        with RunFolder(self.out).locked():
            if not (self.out / MANIFEST).exists() and not any(self.out.glob("cells/*.json")):
                write_json(self.out / MANIFEST, {})
            for cell, label, method in zip(cells, labels, methods, strict=True):
                for kind, result in self._cell(
                    cell, str(label), dataset.fingerprint, method == reference
                ).items():
                    pooled = {"clients": "1", "partition": "-"} if kind == "pooled" else {}
                    rows[label._replace(training=kind, **pooled)][cell["seed"]] = result
            for name, result in self._baselines(general, dataset.fingerprint).items():
                rows[comparison_tables.Label("baseline", name, "-", "1", "-", "-", "tuned")][0] = (
                    result
                )
            order = sorted(
                rows,
                key=lambda label: ("pooled", "federated", "alone", "baseline").index(
                    label.training
                ),
            )
            by_label = {label: list(rows[label].values()) for label in order}
            files, tables = comparison_tables.render(
                by_label, simulation.names, cells[0]["at"], self._protocol(dataset.settings)
            )
            self._write(
                files
                | comparison_tables.against_setting(
                    by_label, dict(zip(labels, cells, strict=True)), [*varied, "clients"]
                )
            )
        return tables

    def _protocol(self, settings: Settings) -> str:
        among = (
            f" Sampled figures rank each such item among {self.sampled} that its user never had."
        )
        return held_out_sentence(settings) + among * bool(self.sampled)

    def _write(self, files: dict[str, bytes]) -> None:
        self._require_own_files()
        # The old content is listed too, in case this is cut short.
        present = {
            n: [_digest((self.out / n).read_bytes())]
            for n in comparison_tables.FILES
            if (self.out / n).exists()
        }
        coming = {
            name: [*present.get(name, []), _digest(content)] for name, content in files.items()
        }
        write_json(self.out / MANIFEST, present | coming)
        for name, content in files.items():
            with replacing(self.out / name, 0o666) as stream:
                stream.write(content)
