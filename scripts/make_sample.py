"""Make fedrec/data/sample from the `movielens` table of the R package dslabs.

Needs Rscript with dslabs (Debian: r-cran-dslabs). Run it from the project's root.
"""

import io
import subprocess
from pathlib import Path

import pandas as pd

EXPORT = "write.csv(dslabs::movielens, stdout(), row.names = FALSE, na = '')"
FOLDER = Path("fedrec/data/sample")


def main() -> None:
    exported = subprocess.run(["Rscript", "-e", EXPORT], check=True, capture_output=True).stdout
    table = pd.read_csv(io.BytesIO(exported), dtype={"year": "Int64"})
    films = table.drop_duplicates("movieId").sort_values("movieId")
    # dslabs cut the year off each title, and lost the few titles that had none.
    titled = films["title"] + " (" + films["year"].astype(str) + ")"
    films = films.assign(title=titled.fillna("Untitled film " + films["movieId"].astype(str)))
    parts = {
        "ratings": table[["userId", "movieId", "rating", "timestamp"]],
        "movies": films[["movieId", "title", "genres"]],
    }
    for name, part in parts.items():
        packing = {"method": "gzip", "mtime": 0}
        part.to_csv(FOLDER / f"{name}.csv.gz", index=False, compression=packing)


if __name__ == "__main__":
    main()
