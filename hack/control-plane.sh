#!/usr/bin/env bash
# Starts a control plane for the tests, prints its folder, and removes it when standard input closes.
set -euo pipefail
# shellcheck source=hack/lab.sh
source "$(dirname "$0")/lab.sh"

open_lab ""
start_control_plane </dev/null
printf '%s\n' "$lab"
read -r _ || true
