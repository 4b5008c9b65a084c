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
  version=$(env/bin/fedrec --version)
  test ! -e env/lib/*/site-packages/experiments/benchmarks
  env/bin/pip uninstall --quiet --yes fedrec
  rm -rf trained && mv runs trained
done

# The serving install is small, serves the full one's run, and offers only what it can do.
python3 -m venv light
light/bin/pip install --quiet --no-compile "$project/serving"
megabytes=$(du -s --apparent-size --block-size=1000000 light | cut -f1)
echo "The serving install takes $megabytes MB."
test "$megabytes" -le 700
port=$(light/bin/python -c "from fedrec.deployment.processes import free_port; print(free_port())")
light/bin/fedrec serve trained/* --port "$port" 2>log &
service=$!
trap 'kill $service; rm -rf "$scratch"' EXIT
curl --silent --fail --noproxy '*' --retry 120 --retry-delay 1 --retry-connrefused \
  "http://127.0.0.1:$port/v1/users/1/recommendations?n=1" | grep reason || { cat log; exit 1; }
test ! -e light/bin/experiment
test "$(light/bin/fedrec --version)" = "$version"
light/bin/fedrec explain trained/* --user 1 --item 318 | grep "Shawshank"
light/bin/fedrec inspect "$project/fedrec/data/sample/ratings.csv.gz" >/dev/null
for command in evaluate gains results "similar --item 318" "basket --item 318" "export --user 1" "forget --user 1"; do
  light/bin/fedrec $command trained/* >/dev/null
done
light/bin/fedrec promote trained/* current
light/bin/fedrec backup current copy
