# Sourced by the other scripts, from the repository's root.

with_pip() { .venv/bin/python -m pip install --quiet --no-compile "$@"; }

# uv is several times quicker, but reads none of pip's settings. It is told of pip's folders of wheels, which is where
# a machine would keep a CPU build of PyTorch.
with_uv() {
  local wheels="${PIP_FIND_LINKS:-$(.venv/bin/python -m pip config get global.find-links 2>/dev/null || true)}" folder links=()
  for folder in $wheels; do links+=("--find-links=$folder"); done
  with_pip uv==0.13.15
  .venv/bin/uv pip install --quiet --python=.venv/bin/python "${links[@]}" "$@"
}

# install FILE [with_uv]: creates .venv if it is missing, and installs FILE's pins into it unless that has been done.
install() {
  if [ ! -x .venv/bin/python ]; then
    local python="${PYTHON:-python3}"
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      echo "error: $python is not Python 3.11 or newer; name one, as in PYTHON=python3.12 $0" >&2
      exit 2
    fi
    "$python" -m venv .venv
  fi
  local stamp=".venv/.installed-$1" wanted
  wanted="$(cat requirements.txt "$1" pyproject.toml | cksum)"
  if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing $1 into .venv" >&2
    "${2:-with_pip}" -r "$1" --editable . >&2
    echo "$wanted" >"$stamp"
  fi
}
