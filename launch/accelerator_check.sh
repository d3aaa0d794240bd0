#!/usr/bin/env bash
# Checks the benchmark, the attention kernels and the demo on whatever device JAX finds, and writes JSON to a folder:
#   launch/accelerator_check.sh results
# It needs no network, and takes under nine minutes. It uses $PYTHON, or else a Python that has JAX already.
set -euo pipefail
if [ $# -ne 1 ]; then
  echo "error: name the folder for the results, as in: $0 results" >&2
  exit 2
fi
mkdir -p -- "$1"
out="$(cd -- "$1" && pwd)"
cd "$(dirname "$0")/.."

# ready PYTHON [TEST]: whether it has the libraries, and passes the test.
ready() { "$1" -c "import flax.nnx, jax, optax, orbax.checkpoint; assert ${2:-True}" 2>/dev/null; }
if [ -n "${PYTHON:-}" ] && ready "$PYTHON"; then
  python="$PYTHON"
elif ready python3 "jax.default_backend() != 'cpu'"; then
  python=python3
elif ready .venv/bin/python; then
  python=.venv/bin/python
elif ready python3; then
  python=python3
else
  source launch/venv.sh
  install requirements.txt
  python=.venv/bin/python
fi
HF_HUB_OFFLINE=1 PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" exec "$python" benchmarks/accelerator_check.py "$out"
