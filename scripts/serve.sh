#!/usr/bin/env bash
# Installs what is missing, then opens the dashboard on an example. Arguments go to `ringprof serve`.
source "$(dirname "$0")/setup.sh"
install_once app --editable "$root"
[ $# -gt 0 ] && [[ $1 != -* ]] || set -- example:faults "$@"
exec ringprof serve "$@"
