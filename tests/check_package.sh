#!/usr/bin/env bash
# Installs the wheel, and then the committed code from a git URL, in a clean environment outside
# the checkout, and runs each.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"${PYTHON:-python$(cat "$checkout/.python-version")}" -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir=dist "$checkout"
env/bin/pip install --quiet --no-compile --constraint="$checkout/constraints.txt" dist/*.whl
env/bin/pip check
env/bin/recbole-fair run --model=MACE --dataset=tiny --output_dir=from_wheel --show_progress=false
test -s from_wheel/report.html

env/bin/pip uninstall --quiet --yes recbole_fair
env/bin/pip install --quiet "git+file://$checkout"
env/bin/recbole-fair run --model=FairGo --dataset=tiny --output_dir=from_git --show_progress=false
test -s from_git/report.html
