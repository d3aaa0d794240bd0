#!/usr/bin/env bash
# The whole ASSIST pipeline on a generated corpus. Further flags are passed on: launch/demo.sh --seed=1 --run_dir=runs/1
set -euo pipefail
cd "$(dirname "$0")/.."
source launch/venv.sh
install requirements.txt
exec .venv/bin/python -m assist_jax.pipeline --flagfile=launch/demo.cfg "$@"
