#!/usr/bin/env bash
# The wheel and the git URL must each train, recommend and explain outside the checkout.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export FEDREC_CACHE="$scratch/cache"
unset PYTHONDONTWRITEBYTECODE

(cd "$project" && .poetry/bin/poetry build --quiet --format wheel --output "$scratch/dist")
cd "$scratch"
python3 -m venv env
# The first install brings the dependencies too; the second keeps them and replaces fedrec.
for source in dist/*.whl "git+file://$project"; do
  env/bin/pip install --quiet --no-compile "$source"
  env/bin/experiment --rounds 3 2>log || { cat log; exit 1; }
  env/bin/fedrec recommend --user 1 | grep "Ranked by"
  env/bin/fedrec explain --user 1 --item 318 | grep "Shawshank"
  env/bin/pip uninstall --quiet --yes fedrec
  rm -r runs
done
