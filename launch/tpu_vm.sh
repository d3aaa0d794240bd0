#!/usr/bin/env bash
# Runs a command on every host of a Cloud TPU slice that you have created, after installing this checkout there:
#   launch/tpu_vm.sh NAME ZONE pipeline --recipe=gpu --input=multiwoz2.4 --run_dir=gs://BUCKET/run
# A preempted Spot TPU cannot be restarted, and its disks are lost. Delete it, create it again, and repeat the command,
# which goes on from the run folder in the bucket. The hosts need Python 3.11 or newer, as python3.11 or as $PYTHON.
# To keep compiled programs for all hosts, set JAX_COMPILATION_CACHE_DIR=gs://BUCKET/xla here.
# A command that cannot use several hosts, such as study or audit, runs on worker 0, and needs a TPU with a single host.
set -euo pipefail
if [ $# -lt 3 ]; then
  echo "error: usage: $0 NAME ZONE COMMAND [--flag=value ...]" >&2
  exit 2
fi
name="$1" where=("--zone=$2")
shift 2
case "$1" in
  embed | train | label | evaluate | pipeline | predict) where+=(--worker=all) && set -- "$@" --coordinator=auto ;;
  *) where+=(--worker=0) ;;
esac
cache="${JAX_COMPILATION_CACHE_DIR:+export JAX_COMPILATION_CACHE_DIR=$(printf %q "$JAX_COMPILATION_CACHE_DIR")}"
source="$(mktemp)"
trap 'rm -f "$source"' EXIT
tar -C "$(dirname "$0")/.." --exclude=__pycache__ -czf "$source" assist_jax launch pyproject.toml README.md
gcloud compute tpus tpu-vm scp "$source" "$name:assist-jax.tgz" "${where[@]}"
gcloud compute tpus tpu-vm ssh "$name" "${where[@]}" --command="set -e
mkdir -p assist-jax && cd assist-jax && tar -xzf ../assist-jax.tgz
[ -x .venv/bin/python ] || $(printf %q "${PYTHON:-python3.11}") -m venv .venv
.venv/bin/pip install --quiet --editable '.[tpu]'
$cache
exec .venv/bin/assist-jax $(printf '%q ' "$@")"
