#!/usr/bin/env bash
# Lint, types and tests. Further arguments go to pytest: launch/test.sh -k packing
set -euo pipefail
cd "$(dirname "$0")/.."
source launch/venv.sh
install requirements-dev.txt
.venv/bin/ruff check .
.venv/bin/ruff format --check .
.venv/bin/mypy
exec .venv/bin/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder "$@"
