#!/usr/bin/env bash
# Runs a command on every host of a Cloud TPU slice that you have created, after installing this checkout there:
#   launch/tpu_vm.sh NAME ZONE pipeline --recipe=gpu --input=multiwoz2.4 --run_dir=gs://BUCKET/run
# After a preemption, run it again. The hosts need Python 3.11 or newer, as python3.11 or as $PYTHON.
set -euo pipefail
if [ $# -lt 3 ]; then
  echo "error: usage: $0 NAME ZONE COMMAND [--flag=value ...]" >&2
  exit 2
fi
name="$1" where=("--zone=$2" --worker=all)
shift 2
source="$(mktemp)"
trap 'rm -f "$source"' EXIT
tar -C "$(dirname "$0")/.." --exclude=__pycache__ -czf "$source" assist_jax launch pyproject.toml README.md
gcloud compute tpus tpu-vm scp "$source" "$name:assist-jax.tgz" "${where[@]}"
gcloud compute tpus tpu-vm ssh "$name" "${where[@]}" --command="set -e
mkdir -p assist-jax && cd assist-jax && tar -xzf ../assist-jax.tgz
[ -x .venv/bin/python ] || $(printf %q "${PYTHON:-python3.11}") -m venv .venv
.venv/bin/pip install --quiet --editable '.[tpu]'
exec .venv/bin/assist-jax $(printf '%q ' "$@")--coordinator=auto"
