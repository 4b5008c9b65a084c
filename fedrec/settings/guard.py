"""The settings of GUARD."""

from typing import Literal, Self

from pydantic import model_validator

from fedrec import limits
from fedrec.settings.base import Options, refuse_conflicts, setting


class GuardSettings(Options):
    variant: Literal["ndcg", "nsga2", "p", "p3", "lex3"] | None = setting(
        None,
        "ndcg evolves the served lists; the others use the paper's sampled hits, novelty and "
        "diversity. Default: ndcg; nsga2 with --terminals paper or no item graph.",
    )
    terminals: Literal["extended", "paper"] = setting("extended", "What a formula may use.")
    relevant: float | None = setting(
        None,
        "Lowest relevant rating. Default: four stars of five; for sampled hits, the top rating.",
    )
    seed: int = setting(0, "Seed of the evolution.", ge=0, lt=2**63)
    population: int = setting(100, "Formulas in a generation.", ge=4, le=10_000)
    generations: int | None = setting(
        None, "Number of generations. Default: 40; nsga2 30; the others as in the paper.", ge=1
    )
    tournament: int | None = setting(
        None, "Tournament size. Default: 4; nsga2 2; the others as in the paper.", ge=1
    )
    max_size: int | None = setting(
        None,
        "Most nodes in a formula. Default: 15; for the paper's variants 31.",
        ge=3,
        le=limits.FORMULA_NODES,
    )
    choose: Literal["hits", "novel", "diverse"] = setting(
        "hits",
        "The formula to rank by: most hits or, within --keep, most novelty times coverage, or most "
        "diversity.",
    )
    keep: float | None = setting(
        None,
        "Share of the hits that such a formula keeps. Default: 0.97 of the default ranker's NDCG; "
        "for sampled hits 0.93 of the best.",
        gt=0,
        le=1,
    )
    paper_baselines: bool = setting(
        False, "Also test beside PureSVD and EASE, for which clients upload tables of item pairs."
    )
    sample_users: int = setting(1500, "About how many users a generation is scored on.", ge=1)
    test_users: int = setting(10_000, "About how many users the test is scored on.", ge=1)
    table_items: int = setting(
        4096, "Most rated items that the paper's item-by-item tables cover.", ge=2, le=12_000
    )
    ease_penalty: float = setting(300.0, "Ridge penalty of the EASE score.", ge=1e-3, le=1e9)
    item_similarity: Literal["cosine", "adjusted"] = setting("cosine", "Similarity of two items.")
    start: Literal["seeded", "random"] = setting(
        "seeded", "Whether the first generation holds our starting formulas, or random ones alone."
    )

    @property
    def kept_share(self) -> float:
        return self.keep or (0.97 if self.variant == "ndcg" else 0.93)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        paper = self.terminals == "paper"
        refuse_conflicts(
            {
                "--tournament cannot be above --population": (
                    (self.tournament or 0) > max(self.population, 20)
                ),
                "--terminals paper needs another --variant, such as nsga2": (
                    self.variant == "ndcg" and paper
                ),
            }
        )
        return self
