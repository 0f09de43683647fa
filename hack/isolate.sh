#!/usr/bin/env bash
# Usage: hack/isolate.sh COMMAND...
#
# Runs COMMAND in network, mount, PID and host name namespaces of its own, where hack/node.sh can start a node. There
# is no route out, and neither a process nor a node's file outlives it.
set -euo pipefail

if ((EUID != 0)); then echo "a real node needs root" >&2 && exit 1; fi
if (($$ != 1)) || [[ ! ${DAVIT_ISOLATED:-} ]]; then
    DAVIT_ISOLATED=1 exec unshare --net --mount --pid --uts --fork --kill-child --mount-proc "$0" "$@"
fi

mount --make-rshared /
for folder in /run /var/log /var/lib/cni /var/lib/kubelet; do
    mkdir -p "$folder"
    mount -t tmpfs -o mode=755 tmpfs "$folder"
done
export TMPDIR=/run/tmp
mkdir "$TMPDIR"

# The kubelet would write these settings, which are the whole machine's. It finds a file with what it wants instead.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

hostname node
ip link set lo up
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

# This shell stays, as process 1, to reap orphans.
trap 'exit 130' INT
"$@" &
wait $!
