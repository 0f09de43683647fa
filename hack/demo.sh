#!/usr/bin/env bash
# Installs examples/shop on a throwaway cluster, damages it, upgrades it and removes it.
set -euo pipefail
# shellcheck source=hack/lab.sh
source "$(dirname "$0")/lab.sh"
cd "$root"

step() { printf '\n== %s\n' "$*"; }

show() {
    printf '$ %s\n' "$*"
    "$@"
}

davit() { "$davit" "$@"; }

step "Starting etcd, kube-apiserver, kube-controller-manager, a registry and davit on loopback"
open_lab ""
start_control_plane
start_registry
start_controller
echo "There is no node, so pods are marked Ready without running."

step "Install"
show davit push examples/shop/v1 "$registry/shop:1.0.0"
show davit install shop "$registry/shop:1.0.0"
show davit status shop

step "Repair: a deleted RoleBinding comes back"
show kubectl get -n shop rolebinding shop -o custom-columns=NAME:.metadata.name,UID:.metadata.uid
show kubectl delete -n shop rolebinding shop --wait=false
await controller kubectl get -n shop rolebinding shop
show kubectl get -n shop rolebinding shop -o custom-columns=NAME:.metadata.name,UID:.metadata.uid

step "Upgrade as a pull request would: move the pin, and see what that does"
show davit push examples/shop/v2 "$registry/shop:1.1.0"
davit install shop "$registry/shop:1.0.0" --manual-approval --export >"$lab/shop.yaml"
cd "$lab"
show davit pin --update shop.yaml
show davit diff -f shop.yaml || (($? == 1))

step "Once it is merged, it waits for approval"
show kubectl apply --server-side --force-conflicts -f shop.yaml
await controller kubectl wait bd/shop --timeout=5s --for condition=Held
show davit status
show davit approve shop
await controller kubectl wait bd/shop --timeout=5s --for condition=Ready
[[ -z $(kubectl get -n shop configmap opening-sale --ignore-not-found) ]]
show davit history shop

step "Uninstall: the objects go; the Namespace, which may hold data, stays"
show davit uninstall shop --yes
show kubectl get -n shop deployments,rolebindings
show kubectl get namespace shop

step "Stopping everything"
