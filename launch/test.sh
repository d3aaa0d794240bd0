#!/usr/bin/env bash
# Lint, types and tests. Further arguments go to pytest: launch/test.sh -k packing, or launch/test.sh --quick
set -euo pipefail
cd "$(dirname "$0")/.."
source launch/venv.sh
install requirements-dev.txt
.venv/bin/ruff check .
.venv/bin/ruff format --check .

# Without bytecode, every process that the tests start would compile JAX and Flax from their source again.
unset PYTHONDONTWRITEBYTECODE
# mypy runs beside the tests, whose start leaves a core idle, and its findings are shown after theirs.
findings="$(mktemp)"
.venv/bin/mypy >"$findings" 2>&1 &
types=$!
trap 'kill $(jobs -pr) 2>/dev/null || true; rm -f "$findings"' EXIT
status=0
.venv/bin/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder "$@" || status=$?
wait "$types" || status=$?
cat "$findings"
exit "$status"
