"""The settings of a training run."""

from typing import Literal, Self

from pydantic import ConfigDict, field_validator, model_validator

from fedrec import limits
from fedrec.settings.addresses import without_password
from fedrec.settings.base import Options, refuse_conflicts, setting
from fedrec.settings.files import FileOptions

FEATURES = ("item_features", "user_features")


class DataSettings(Options):
    dataset: str = setting(
        "sample",
        "sample, ml-100k, ml-1m, ml-10m, ml-20m, ml-25m, ml-32m, ml-latest-small, generated-10m, "
        "or the path of a file, a folder or a zip, or a database's URL.",
    )
    items: str | None = setting(None, "File of item ids, titles and genres.")
    item_features: str | None = setting(None, "Table of features by item, for a Keras model.")
    user_features: str | None = setting(None, "Table of features by user; it stays on the clients.")
    scale: str | None = setting(
        None, "Lowest and highest rating, as 1,5. Default: each member's own, as observed."
    )
    live_from: str | None = setting(
        None, "A served run whose live events and forgotten users count. Default: --init-from."
    )
    ties: Literal["hash", "file"] = setting(
        "hash", "What orders a user's rows of one time: a hash, or the file's order."
    )
    min_user_rows: int = setting(1, "In a simulation: leave out users with fewer rows.", ge=1)
    min_item_rows: int = setting(1, "In a simulation: leave out items with fewer rows.", ge=1)

    @field_validator("dataset", "items", "test", "client_files", *FEATURES, check_fields=False)
    @classmethod
    def _holds_no_password(cls, text: str | None) -> str | None:
        return text and without_password(text)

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


class SplitSettings(Options):
    split: Literal["random", "time", "last", "kfold"] | None = setting(
        None, "Which rows are held out. Default: time for events with times, else random."
    )
    test_size: float = setting(0.2, "Share of rows held out; 0 trains on all.", ge=0, lt=1)
    split_at: str | None = setting(
        None, "Hold out the rows from this date or time on, in place of --test-size."
    )
    test: str | None = setting(None, "File of held-out rows, in place of a split.")
    folds: int = setting(5, "Number of folds of --split kfold.", ge=2)
    fold: int = setting(1, "The fold held out by --split kfold, from 1.", ge=1)
    validation: float = setting(
        0.0, "Leave the test part unused and hold out this share of the rest.", ge=0, lt=1
    )
    split_seed: int | None = setting(None, "Seed of the split alone. Default: --seed.", ge=0)


class FederationSettings(Options):
    clients: int = setting(5, "Number of clients, or 'users' for one user on each.", ge=1)
    user_clients: bool = setting(False, "Each user is a client, and --clients nodes play them all.")
    partition: Literal["even", "uneven", "taste", "dirichlet"] = setting(
        "even", "How users are assigned."
    )
    concentration: float | None = setting(
        None,
        "Of --partition dirichlet: the lower, the more clients differ. Default: 0.5.",
        ge=1e-3,
        le=1e6,
    )
    client_files: str | None = setting(
        None, "One file for each member, as north=a.csv,south=b.csv, in place of --dataset."
    )
    prefix_users: bool = setting(False, "Put each member's name before its user ids.")
    assortment: Literal["own", "shared"] | None = setting(
        None,
        "What a client may list: its own items, or the whole catalogue. Default: own for "
        "--client-files, --client-items and nodes, else shared.",
    )
    client_items: str | None = setting(
        None, "One file of items for each client, as north=a.csv,south=b.csv. Default: its rows'."
    )
    match: Literal["auto", "ids", "titles"] = setting(
        "auto",
        "How members' items are linked to the catalogue. auto keeps ids where the titles agree or "
        "there are none, and else goes by barcodes and titles.",
    )
    client_links: str | None = setting(
        None, "Members' corrections of those links, as north=a.csv; `fedrec match` writes the form."
    )
    client_column: str | None = setting(None, "Make each value of this column one client.")
    quorum: float = setting(0.5, "Share of the clients that an unmasked sum needs.", gt=0, le=1)
    timeout: float = setting(600.0, "Seconds to wait for a client.", gt=0, le=10**7)


class TrainingSettings(Options):
    rounds: int = setting(30, "Rounds of training; bayes may use fewer.", ge=1)
    strategy: str = setting(
        "fedavg", "fedavg, bayes, private, one of Flower's as flower:FedYogi, or a plug-in's name."
    )
    model: str = setting(
        "svdpp",
        "biases, svd, svdpp, asvd, integrated; mf, ncf, pfedrec, sasrec; or a plug-in's name.",
    )
    factors: int = setting(32, "Number of latent factors.", ge=1, le=limits.FACTORS)
    seed: int = setting(0, "Seed of all but the privacy noise and masks.", ge=0, lt=2**63)
    time_effects: bool = setting(False, "Add what the time of a rating says of it.")
    init_from: str | None = setting(None, "Warm start: begin from this earlier run's model.")


class ListSettings(Options):
    lists: Literal["graph", "low-rank", "off"] | None = setting(
        None,
        "The item graph behind the lists; low-rank uploads no pair of items. Default: graph; "
        "in a deployment with --exact, low-rank.",
    )
    rank: int | None = setting(
        None, "Most eigenvectors in the item graph. Default: by its size.", ge=1, le=limits.RANK
    )
    repeats: Literal["auto", "yes", "no"] = setting(
        "auto",
        "Whether lists may hold what the user already has. auto is no, but says if that leaves out "
        "much.",
    )
    at: int = setting(10, "Length of the lists that are tuned and measured.", ge=1, le=100)


class PrivacySettings(Options):
    secure: bool = setting(
        False, "Secure aggregation: the server learns only sums. On in a deployment."
    )
    min_users: int | None = setting(
        None,
        "An item that fewer people have in all stays out of all that is shared. Default: 1; in a "
        "deployment with --exact, 5.",
        ge=1,
    )
    epsilon: float | None = setting(
        None,
        "Train with masks and user-level differential privacy at this budget. Default: none; in a "
        "deployment 10.",
        ge=0.01,
        le=1000,
    )
    delta: float = setting(1e-5, "The delta that goes with --epsilon.", ge=1e-12, lt=1)


class AttackSettings(Options):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    attack: Literal["none", "promote", "noise"] = setting(
        "none", "What some simulated clients do to the model."
    )
    attackers: float | None = setting(
        None, "Their share of the clients. Default: 0.05.", gt=0, lt=1
    )
    target_item: str | None = setting(
        None, "The item that is promoted, and whose exposure is measured."
    )


# The server and each node of a deployment refuse these.
SIMULATION_ONLY = ("user_clients", *AttackSettings.model_fields, "min_user_rows", "min_item_rows")
TOPICS: dict[str, type[Options]] = {
    "Data": DataSettings,
    "Test split": SplitSettings,
    "Clients": FederationSettings,
    "Training on ratings": TrainingSettings,
    "Lists": ListSettings,
    "Privacy": PrivacySettings,
    "Poisoning, in a simulation": AttackSettings,
    "Reading files": FileOptions,
}


class Settings(
    FileOptions, AttackSettings, PrivacySettings, ListSettings, TrainingSettings,
    FederationSettings, SplitSettings, DataSettings,
):  # fmt: skip
    """All topics. Further keys are the strategy's own; `fedrec.strategies.resolve` checks them."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        files = len(self.client_files.split(",")) if self.client_files else self.clients
        named_clients = self.client_files or self.client_column
        refuse_conflicts(
            {
                "--clients users simulates no masks and no noise: give a number of clients": (
                    self.user_clients and (self.secure or self.epsilon)
                ),
                "--clients users makes each user a client: leave --partition and --client-* out": (
                    self.user_clients
                    and (named_clients or self.client_items or self.partition != "even")
                ),
                "--concentration needs --partition dirichlet": self.concentration
                and self.partition != "dirichlet",
                "--attackers needs --attack": self.attackers and self.attack == "none",
                "--attack promote needs --target-item": self.attack == "promote"
                and not self.target_item,
                "--attack noise needs --strategy fedavg": self.attack == "noise"
                and self.strategy.partition(":")[0] not in ("fedavg", "flower"),
                "--epsilon covers no time effects and no attack: leave those out": (
                    self.epsilon
                    and (self.time_effects or self.attack != "none" or self.target_item)
                ),
                "--min-item-rows lets one user decide on others' rows: leave it or --epsilon out": (
                    self.epsilon and self.min_item_rows > 1
                ),
                "--min-user-rows and --min-item-rows cut the data before its split: drop --test": (
                    self.test and max(self.min_user_rows, self.min_item_rows) > 1
                ),
                "--fold cannot be above --folds": self.fold > self.folds,
                "--test replaces the split: leave --split kfold and --split-at out": (
                    self.test and (self.split == "kfold" or self.split_at)
                ),
                "--split-at is a split by time: leave --split out": (
                    self.split_at and self.split not in (None, "time")
                ),
                "--client-files sets the number of clients: leave --clients out": (
                    files != self.clients
                ),
                "--client-files replaces --dataset and --client-column: give one of them": (
                    self.client_files and (self.dataset != "sample" or self.client_column)
                ),
                "--partition has no effect when the data names the clients: leave it out": (
                    named_clients and self.partition != "even"
                ),
                "--client-items needs one file for each client": (
                    self.client_items
                    and not self.client_column
                    and len(self.client_items.split(",")) != self.clients
                ),
                "--client-items has no effect with --assortment shared": (
                    self.client_items and self.assortment == "shared"
                ),
                "--repeats yes has no effect with --lists off": (
                    self.repeats == "yes" and self.lists == "off"
                ),
                "--prefix-users needs --client-files": self.prefix_users and not self.client_files,
                "--client-links needs --client-files": self.client_links and not self.client_files,
                "--epsilon hides rare items by noise, and cannot count them: drop --min-users": (
                    self.epsilon and self.hides_rare
                ),
                "--rank has no effect with --lists off": self.rank and self.lists == "off",
            }
        )
        return self

    @property
    def simulation_only(self) -> list[str]:
        """Those of `SIMULATION_ONLY` that it sets."""
        return [n for n in SIMULATION_ONLY if getattr(self, n) != Settings.model_fields[n].default]

    @property
    def orders_by_file(self) -> bool:
        """Whether the order of a file's rows stands for their times, if they have none."""
        return self.ties == "file" and (self.split == "last" or bool(self.test))

    @property
    def hides_rare(self) -> bool:
        return (self.min_users or 1) > 1

    @property
    def data_seed(self) -> int:
        return self.seed if self.split_seed is None else self.split_seed

    @property
    def held_out_range(self) -> tuple[float, float]:
        if self.split == "kfold":
            return (self.fold - 1) / self.folds, self.fold / self.folds
        return 0.0, self.test_size
