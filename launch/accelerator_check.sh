#!/usr/bin/env bash
# Checks and times a GPU or a TPU, trains and serves a model on it, and writes JSON to a folder:
#   launch/accelerator_check.sh results
# It needs no network, and takes under ten minutes. It uses $PYTHON, or else a Python that has JAX already.
# It fails if JAX finds no accelerator. To rehearse it on a CPU, at a small size, add --cpu after the folder.
set -euo pipefail
if [ $# -lt 1 ] || [ "${2:---cpu}" != --cpu ] || [ $# -gt 2 ]; then
  echo "error: name the folder for the results, as in: $0 results" >&2
  exit 2
fi
mkdir -p -- "$1"
out="$(cd -- "$1" && pwd)"
cd "$(dirname "$0")/.."

# has PYTHON PATTERN: whether a package of such a name is installed. Nothing is imported, so no error is hidden.
has() { "$1" -c "import importlib.metadata as m, re, sys; sys.exit(not any(re.fullmatch('$2', d.name or '') for d in m.distributions()))" 2>/dev/null; }
if [ -n "${PYTHON:-}" ]; then
  python="$PYTHON"
elif has python3 'jax.cuda.*|libtpu.*'; then
  python=python3
elif has .venv/bin/python jax; then
  python=.venv/bin/python
elif has python3 jax; then
  python=python3
else
  echo 'error: no Python here has JAX; run pip install ".[cuda,serve,benchmark]", or name a Python in $PYTHON' >&2
  exit 2
fi
HF_HUB_OFFLINE=1 PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" exec "$python" benchmarks/accelerator_check.py "$out" "${@:2}"
