#!/usr/bin/env bash
# Starts a control plane for the tests, prints its folder, and removes it when standard input closes.
# Each line of input restarts the API server, and is answered with a line.
set -euo pipefail
# shellcheck source=hack/lab.sh
source "$(dirname "$0")/lab.sh"

open_lab ""
start_control_plane </dev/null
printf '%s\n' "$lab"
while read -r _; do
    restart_api_server </dev/null
    echo restarted
done
