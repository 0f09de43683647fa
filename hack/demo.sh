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

# deploy VERSION: pushes that version of the bundle and pins the BundleDeployment to its digest.
deploy() {
    local ref generation
    printf '$ davit push examples/shop/%s %s/shop:%s\n' "$1" "$registry" "$1"
    ref=$("$davit" push "examples/shop/$1" "$registry/shop:$1")
    printf '%s\n$ kubectl apply -f examples/shop/bundledeployment.yaml  # with that reference\n' "$ref"
    sed "s|ref: .*|ref: $ref|" examples/shop/bundledeployment.yaml | kubectl apply -f -
    generation=$(kubectl get bd shop -o 'jsonpath={.metadata.generation}')
    await controller kubectl wait bd/shop --timeout=5s --for "jsonpath={.status.observedGeneration}=$generation"
    await controller kubectl wait bd/shop --timeout=5s --for condition=Ready
    show kubectl get bd
    show kubectl get -n shop configmaps,deployments,rolebindings,shelves -l core.rukpak.io/owner-name=shop
}

step "Starting etcd, kube-apiserver, kube-controller-manager, a registry and davit on loopback"
open_lab ""
start_control_plane
start_registry
start_controller
echo "There is no node, so pods are marked Ready without running."

step "Install"
deploy v1

step "Repair: a deleted RoleBinding comes back"
show kubectl get -n shop rolebinding shop -o custom-columns=NAME:.metadata.name,UID:.metadata.uid
show kubectl delete -n shop rolebinding shop --wait=false
await controller kubectl get -n shop rolebinding shop
show kubectl get -n shop rolebinding shop -o custom-columns=NAME:.metadata.name,UID:.metadata.uid

step "Upgrade by digest: v2 has two replicas, and no opening-sale ConfigMap"
deploy v2
[[ -z $(kubectl get -n shop configmap opening-sale --ignore-not-found) ]]

step "Uninstall: the objects go; the Namespace, which may hold data, stays"
show kubectl delete bd shop --timeout=120s
show kubectl get -n shop deployments,rolebindings
show kubectl get namespace shop

step "Stopping everything"
