#!/usr/bin/env bash
# Installs this checkout with the oldest and with the newest libraries that pyproject.toml allows, each in a new
# environment, and runs the demo and loads a small pretrained encoder in both. It needs the network, so CI leaves it out.
#   launch/check_versions.sh python3.11 python3.13
# Each Python gets both sets. The ranges of JAX and Flax differ between 3.11 and later Pythons, so name one of each.
set -euo pipefail
if [ $# -eq 0 ]; then
  echo "error: name the Pythons to check, as in: $0 python3.11 python3.13" >&2
  exit 2
fi
root="$(cd "$(dirname "$0")/.." && pwd)"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT

# check PYTHON [PIP'S OPTION ...]: it runs outside the checkout, so that only the installed package is found.
check() {
  "$1" -m venv --clear "$work/env"
  "$work/env/bin/pip" install --quiet --no-compile "$root" "${@:2}"
  rm -rf "$work/data" "$work/runs"
  (
    cd "$work"
    env/bin/python --version
    env/bin/pip freeze | grep -iE '^(flax|jax|numpy|optax|orbax.checkpoint|transformers)==' | xargs
    JAX_COMPILATION_CACHE_DIR="$work/xla" env/bin/assist-jax pipeline --recipe=demo --json >demo.json
    env/bin/python - <<'PYTHON'
import json
from pathlib import Path

from assist_jax.encoders.loading import load_encoder

scores = json.loads(Path("demo.json").read_text())
baseline, primary = (scores[stage]["jga"] for stage in ("baseline", "primary"))
print(f"demo JGA: baseline {baseline:.2f}, primary {primary:.2f}")
assert primary > max(85, baseline), "the demo did not learn"
tokens = load_encoder("google/bert_uncased_L-2_H-128_A-2").tokenizer.encode(["A hotel"])
assert tokens == [[1037, 3309]], f"an uncased BERT read 'A hotel' as {tokens}"
PYTHON
  )
}

# Each lower bound becomes a pin, which keeps its marker, so that pip passes over those for other Pythons.
"$1" - "$root/pyproject.toml" >"$work/oldest.txt" <<'PYTHON'
import re, sys, tomllib

with open(sys.argv[1], "rb") as file:
    for need in tomllib.load(file)["project"]["dependencies"]:
        print(re.sub(r">=([^,;]+)[^;]*", r"==\1", need, count=1))
PYTHON
for python in "$@"; do
  echo "== the newest libraries"
  check "$python"
  echo "== the oldest libraries"
  check "$python" --requirement "$work/oldest.txt"
done
echo "== passed"
