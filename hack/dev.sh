#!/usr/bin/env bash
# Usage: hack/dev.sh start|stop
#
# Keeps a lab with a registry and the controller running in the background, with its files in .dev.
set -euo pipefail
# shellcheck source=hack/lab.sh
source "$(dirname "$0")/lab.sh"
dev=$root/.dev

# The server and its programs hold this lock while they live, so a stale pid file is never trusted.
is_running() { [[ -e $dev/lock ]] && ! flock --nonblock "$dev/lock" true; }

serve() {
    printf '%s\n' "$$" >"$dev/pid"
    open_lab "$dev/lab"
    start_control_plane
    start_registry
    start_controller
    printf 'export KUBECONFIG=%q\n' "$KUBECONFIG"
    # shellcheck disable=SC2016 # for the user's shell to expand
    printf 'export PATH=%q:%q:"$PATH"\n' "$(dirname "$davit")" "${PATH%%:*}"
    printf 'export REGISTRY=%s\n' "$registry"
    exec >/dev/null 2>&1
    wait
}

stop_dev() {
    if is_running; then
        kill "$(<"$dev/pid")"
        flock --timeout 60 "$dev/lock" true
    fi
    rm -rf "$dev"
}

start_dev() {
    if ! is_running; then
        stop_dev
        "$root/hack/tools.sh" "${lab_programs[@]}" >/dev/null
        mkdir -m 700 "$dev" "$dev/lab"
        trap stop_dev EXIT
        # The pipe closes once the server has printed its settings, or has failed.
        setsid --fork flock --no-fork "$dev/lock" "$root/hack/dev.sh" serve </dev/null 2>&1 | cat >"$dev/env"
        if ! grep -q '^export REGISTRY=' "$dev/env"; then
            cat "$dev/env" >&2
            return 1
        fi
        trap - EXIT
    fi
    cat "$dev/env"
    echo "# Logs are in .dev/lab. Stop it with: make dev-stop"
}

case ${1:-} in
start) start_dev ;;
stop) stop_dev ;;
serve) serve ;;
*) echo "usage: hack/dev.sh start|stop" >&2 && exit 2 ;;
esac
