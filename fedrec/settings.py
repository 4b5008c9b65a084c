"""The settings of a run: one object behind the flags, Flower's run config and run.json."""

import shlex
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from fedrec import limits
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

    def flags(self) -> str:
        """The command-line words that give these settings."""
        words: list[str] = []
        for name, value in self.model_dump(exclude_defaults=True).items():
            words += [flag(name)] if value is True else [flag(name), str(value)]
        return shlex.join(words)

    def differences(self, earlier: Self, ignoring: frozenset[str] = frozenset()) -> list[str]:
        return [
            f"{flag(name)} was {getattr(earlier, name)}, now {value}"
            for name, value in self.model_dump().items()
            if name not in ignoring and value != getattr(earlier, name)
        ]


class FileOptions(Options):
    """How to read a table where the file itself leaves doubt."""

    encoding: str | None = setting(
        None, "Text encoding. Default: as the BOM says, else UTF-8, else Windows-1252."
    )
    delimiter: str | None = setting(
        None, "Field separator: one character, '::', 'tab' or 'space'. Default: detected."
    )
    decimal: Literal[".", ","] | None = setting(None, "Decimal mark. Default: detected.")
    header: Literal["auto", "yes", "no"] = setting("auto", "Whether the table has a header.")
    user_column: str | None = setting(None, "Name or number (from 1) of the user column.")
    item_column: str | None = setting(None, "Name or number of the item column.")
    rating_column: str | None = setting(None, "Name or number of the rating column.")
    time_column: str | None = setting(None, "Name or number of the time column.")
    title_column: str | None = setting(None, "Name or number of the items file's title column.")
    date_format: str | None = setting(None, "Format of dates, e.g. %d/%m/%Y. Default: detected.")


class Settings(FileOptions):
    dataset: str = setting(
        "sample",
        "sample, ml-100k, ml-1m, ml-10m, ml-latest-small, generated-10m, or the path of a "
        "ratings file, a MovieLens folder or its zip.",
    )
    client_files: str | None = setting(
        None, "One ratings file for each client, comma-separated, in place of --dataset."
    )
    prefix_users: bool = setting(False, "Put each client file's name before its user ids.")
    items: str | None = setting(None, "File of item ids, titles and genres.")
    scale: str | None = setting(None, "Lowest and highest rating, as 1,5. Default: observed.")
    test: str | None = setting(None, "File of held-out ratings, in place of a split.")
    test_size: float = setting(0.2, "Share of ratings held out; 0 trains on all.", ge=0, lt=1)
    split: Literal["random", "time", "kfold"] = setting("random", "Which ratings are held out.")
    folds: int = setting(5, "Number of folds of --split kfold.", ge=2)
    fold: int = setting(1, "The fold held out by --split kfold, from 1.", ge=1)
    validation: float = setting(
        0.0, "Leave the test part unused and hold out this share of the rest.", ge=0, lt=1
    )
    seed: int = setting(0, "Seed of all but the privacy noise and masks.", ge=0, lt=2**63)
    split_seed: int | None = setting(None, "Seed of the split alone. Default: --seed.", ge=0)

    clients: int = setting(5, "Number of clients.", ge=1)
    partition: Literal["even", "uneven", "taste"] = setting("even", "How users are dealt.")
    rounds: int = setting(30, "Rounds of training; bayes and private may use fewer.", ge=1)
    strategy: Literal["fedavg", "bayes", "private"] = setting("fedavg", "How the model is fitted.")
    model: str = setting("svdpp", "biases, svd, svdpp, asvd, integrated, or a plug-in's name.")
    engine: Literal["native", "keras"] = setting("native", "What runs FedAvg's local epochs.")
    factors: int = setting(32, "Length of a factor vector.", ge=1, le=limits.FACTORS)
    learning_rate: float = setting(0.025, "Local step size in the first round.", gt=0)
    decay: float = setting(0.98, "Factor on the step size after each round.", gt=0, le=1)
    penalty: float = setting(0.05, "Weight decay for each rating.", ge=0)
    local_epochs: int = setting(1, "Passes over a client's ratings in a round.", ge=1)
    server_optimizer: Literal["plain", "momentum", "adam"] = setting(
        "plain", "What the server does with the mean update: FedAvg, FedAvgM or FedAdam."
    )
    server_rate: float | None = setting(None, "Server step. Default: 1; adam 0.01.", gt=0)
    momentum: float | None = setting(None, "Server momentum. Default: 0.7; adam 0.5.", ge=0, lt=1)
    proximal: float = setting(0.0, "FedProx's pull toward the server's weights.", ge=0)
    fraction: float = setting(1.0, "Share of clients sampled in a FedAvg round.", gt=0, le=1)
    quorum: float = setting(0.5, "Share of the asked clients that must answer.", gt=0, le=1)
    timeout: float = setting(600.0, "Seconds to wait for a client.", gt=0)
    init_from: str | None = setting(None, "An earlier run whose model is the starting point.")

    secure: bool = setting(False, "Secure aggregation: the server learns only sums.")
    epsilon: float | None = setting(
        None, "Train with user-level differential privacy at this budget.", ge=0.01, le=1000
    )
    delta: float = setting(1e-5, "The delta that goes with --epsilon.", ge=1e-12, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _implied(cls, values: dict[str, Any]) -> dict[str, Any]:
        implied: dict[str, Any] = {}
        if values.get("epsilon") is not None:
            implied |= {"strategy": "private", "factors": 4, "model": "svd"}
        if values.get("client_files"):
            implied["clients"] = len(str(values["client_files"]).split(","))
        return implied | values

    @field_validator("scale")
    @classmethod
    def _is_range(cls, text: str | None) -> str | None:
        if text is not None:
            try:
                low, high = map(float, text.split(","))
            except ValueError:
                raise ValueError("Give two numbers, as 1,5") from None
            if not 0 < high - low < 1e30:
                raise ValueError("The lowest rating must come first, and both must be finite")
        return text

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        private, fedavg = self.strategy == "private", self.strategy == "fedavg"
        file_count = len(self.client_files.split(",")) if self.client_files else self.clients
        conflicts = {
            "--strategy private needs --epsilon": private and self.epsilon is None,
            "--epsilon is a strategy of its own: leave --strategy out": (
                not private and self.epsilon is not None
            ),
            "--epsilon trains the svd model: leave --model out": private and self.model != "svd",
            "--epsilon cannot cover what an earlier model reveals: leave --init-from out": (
                private and self.init_from is not None
            ),
            "--strategy bayes trains svdpp: leave --model out": (
                self.strategy == "bayes" and self.model != "svdpp"
            ),
            "--engine, --fraction, --proximal and --server-optimizer need --strategy fedavg": (
                not fedavg
                and (self.engine, self.fraction, self.proximal, self.server_optimizer)
                != ("native", 1, 0, "plain")
            ),
            "--secure needs at least three clients in a round: raise --clients or --fraction": (
                self.secure and self.sampled_clients < 3
            ),
            "--fold cannot be above --folds": self.fold > self.folds,
            "--test replaces the split: leave --split out": (
                self.test is not None and self.split != "random"
            ),
            "--client-files sets the number of clients: leave --clients out": (
                file_count != self.clients
            ),
            "--client-files replaces --dataset: give one of them": (
                self.client_files is not None and self.dataset != "sample"
            ),
        }
        for message, holds in conflicts.items():
            if holds:
                raise ValueError(message)
        return self

    @property
    def data_seed(self) -> int:
        return self.seed if self.split_seed is None else self.split_seed

    @property
    def sampled_clients(self) -> int:
        return max(1, round(self.fraction * self.clients))

    @property
    def held_out_range(self) -> tuple[float, float]:
        if self.split == "kfold":
            return (self.fold - 1) / self.folds, self.fold / self.folds
        return 0.0, self.test_size


class GuardSettings(Options):
    variant: Literal["nsga2", "p", "p3", "lex3"] = setting("nsga2", "How formulas are selected.")
    terminals: Literal["extended", "paper"] = setting("extended", "What a formula may use.")
    relevant: float | None = setting(None, "Lowest relevant rating. Default: the top one.")
    seed: int = setting(0, "Seed of the evolution.", ge=0, lt=2**63)
    population: int = setting(100, "Formulas in a generation.", ge=4, le=10_000)
    generations: int | None = setting(
        None, "Number of generations. Default: 30; for its variants, as in the paper.", ge=1
    )
    tournament: int | None = setting(
        None, "Tournament size. Default: 2; for its variants, as in the paper.", ge=1
    )
    max_size: int | None = setting(
        None,
        "Most nodes in a formula. Default: 15; for the paper's variants 31.",
        ge=3,
        le=limits.FORMULA_NODES,
    )
    choose: Literal["hits", "novel", "diverse"] = setting(
        "hits", "The formula to rank by: most hits, or the most novel or diverse within --keep."
    )
    keep: float = setting(0.93, "Share of the best hits that such a formula keeps.", gt=0, le=1)
    sample_users: int = setting(1500, "About how many users evolution is scored on.", ge=1)
    test_users: int = setting(10_000, "About how many users the test is scored on.", ge=1)
    table_items: int = setting(
        4096, "Most rated items that item-by-item tables cover.", ge=2, le=12_000
    )
    ease_penalty: float = setting(300.0, "Ridge penalty of the EASE score.", gt=0)
    item_similarity: Literal["cosine", "adjusted"] = setting("cosine", "Similarity of two items.")
