#!/usr/bin/env bash
# Usage: hack/tether.sh COMMAND...
#
# Becomes COMMAND, and kills it with all its children when standard input closes. The kernel closes a pipe however
# its holder ends, so this works where a trap or a destructor would not. Start it as the leader of a process group.
{
    trap '' HUP INT TERM
    read -r _
    kill -KILL -- "-$$"
} <&0 >/dev/null 2>&1 &
exec "$@" </dev/null
