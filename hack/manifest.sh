#!/usr/bin/env bash
# Usage: hack/manifest.sh IMAGE [COMPONENT...]
#
# Prints deploy/ as one manifest, with that image and those folders of deploy/components.
set -euo pipefail

if [[ ! ${1:-} =~ ^[a-zA-Z0-9][]a-zA-Z0-9_.:/@[-]*$ ]]; then
    echo "usage: hack/manifest.sh IMAGE [COMPONENT...]" >&2 && exit 2
fi
hack=$(dirname "$0")
bin=$("$hack/tools.sh" kubectl)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$hack/../deploy" "$hack/../crds" "$work"

cat >"$work/kustomization.yaml" <<YAML
resources: [deploy/base]
patches:
  - target: {kind: Deployment, name: davit}
    patch: '[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "$1"}]'
components:
YAML
for component in "${@:2}"; do printf '  - deploy/components/%s\n' "$component"; done >>"$work/kustomization.yaml"
"$bin/kubectl" kustomize "$work"
