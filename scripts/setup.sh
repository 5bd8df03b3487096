# Sourced by the other scripts: makes .venv if it is missing, and enters it.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

if [ ! -x "$root/.venv/bin/pip" ]; then
  for python in python3 python3.13 python3.12 python3.11 ""; do
    [ -n "$python" ] || { echo "ringprof needs Python 3.11 or later." >&2; exit 2; }
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  "$python" -m venv "$root/.venv"
fi
export PATH="$root/.venv/bin:$PATH"

# install_once NAME ARGUMENTS...: runs pip again only when the project's requirements have changed.
install_once() {
  local stamp="$root/.venv/installed-$1"
  shift
  if [ ! "$stamp" -nt "$root/requirements.txt" ] || [ ! "$stamp" -nt "$root/pyproject.toml" ]; then
    echo "Installing into .venv: $*" >&2
    pip install --quiet "$@"
    touch "$stamp"
  fi
}
