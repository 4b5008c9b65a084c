"""What a run will have each client upload, as far as the settings and the catalogue tell."""

from fedrec.compute.pair_tables import triangle_size
from fedrec.graph import build
from fedrec.settings import Settings
from fedrec.strategies import private, strategy_named


def _megabytes(size: float) -> str:
    return f"at most about {size / 1e6:,.{0 if size > 1e7 else 1}f} MB"


def planned_uploads(settings: Settings, items: int) -> str:
    if releases := private.plan(settings):
        kinds = ", ".join(dict.fromkeys(release.kind for release in releases))
        parts = [f"{len(releases)} noised sums ({kinds})"]
    else:
        parts, (exact, rounded) = [], (8, 3) if settings.secure else (4, 2)
        if settings.feedback == "ratings":
            cells = items * strategy_named(settings.strategy).upload_cells(settings.factors)
            parts.append(
                f"sums by item in {settings.rounds} round(s) "
                f"({_megabytes(settings.rounds * cells * exact)})"
            )
        if settings.lists != "off":
            passes = build.FRESH_ITERATIONS + build.WARM_ITERATIONS
            size = rounded * passes * items * build.rank_of(settings, items)
            parts.append(f"item counts and projected histories for the lists ({_megabytes(size)})")
        if settings.lists == "graph":
            core = min(items, build.CORE_ITEMS)
            cells = 2 * (triangle_size(core) + items * build.PARTNERS * (items > core))
            if settings.split in ("time", "last"):
                cells += 3 * core**2
            cells += triangle_size(core) * (settings.feedback == "events")
            parts.append(f"tables of item pairs ({_megabytes(rounded * cells)})")
    protection = "masked" if settings.secure else "unmasked"
    return f"Each client will upload, {protection}: {'; '.join(parts)}."
