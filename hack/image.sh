#!/usr/bin/env bash
# Usage: hack/image.sh REFERENCE PROGRAM
#
# Pushes an image that runs PROGRAM, without a Docker daemon, and prints its pinned reference.
# The same files give the same digest.
set -euo pipefail

if (($# != 2)) || [[ ! $1 ]]; then echo "usage: hack/image.sh REFERENCE PROGRAM" >&2 && exit 2; fi
hack=$(dirname "$0")
reference=$1
program=$2
case $(uname -sm) in
'Linux x86_64') architecture=amd64 ;;
'Linux aarch64') architecture=arm64 ;;
*) echo "an image cannot be assembled on $(uname -sm); use the Dockerfile" >&2 && exit 1 ;;
esac
bin=$("$hack/tools.sh" crane)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$hack/rootfs.sh" "$work/root" "$program"
tar --create --file "$work/layer.tar" --directory "$work/root" --sort name --mtime @0 --owner 0 --group 0 \
    --numeric-owner .
layer=$(sha256sum <"$work/layer.tar")
cat >"$work/config.json" <<JSON
{
  "os": "linux",
  "architecture": "$architecture",
  "config": {"User": "65532:65532", "Env": ["PATH=/usr/local/bin"], "Entrypoint": ["/usr/local/bin/${program##*/}"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:${layer%% *}"]}
}
JSON
echo '[{"Config": "config.json", "Layers": ["layer.tar"]}]' >"$work/manifest.json"
tar --create --file "$work/image.tar" --directory "$work" manifest.json config.json layer.tar
"$bin/crane" push -- "$work/image.tar" "$reference"
