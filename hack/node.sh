#!/usr/bin/env bash
# Starts a cluster with a real node for `make e2e`, prints its folder, and ends when standard input closes. The files
# davit.image and operator.image in that folder name the images of davit and of the test operator.
set -euo pipefail
# shellcheck source=hack/lab.sh
source "$(dirname "$0")/lab.sh"

api_host=10.244.0.1
api_flags=(--endpoint-reconciler-type lease --kubelet-preferred-address-types InternalIP)
services=10.96.0.0/16
operator=${CARGO_TARGET_DIR:-$root/target}/debug/examples/test-operator

check_machine() {
    local program
    if [[ ! ${DAVIT_ISOLATED:-} ]]; then echo "a node changes the network; start it with: make e2e" >&2 && return 1; fi
    for program in containerd ctr runc iptables; do
        type -P "$program" >/dev/null || { echo "$program is missing; see CONTRIBUTING.md" >&2 && return 1; }
    done
    for plugins in /usr/lib/cni /usr/libexec/cni /opt/cni/bin; do
        if [[ -x $plugins/bridge ]]; then return; fi
    done
    echo "the CNI plugins are missing; see CONTRIBUTING.md" >&2
    return 1
}

make_network() {
    ip link add cni0 address 02:00:0a:f4:00:01 type bridge
    ip address add "$api_host/24" dev cni0
    ip link set cni0 up
    ip route add "$services" dev cni0
    mkdir "$lab/cni"
    cat >"$lab/cni/lab.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "${api_host%.*}.0/24", "routes": [{"dst": "$services"}]}
}]}
JSON
}

# Pods stay in the caller's cgroups, so their resource limits are not enforced.
start_containerd() {
    cat >"$lab/containerd.toml" <<TOML
version = 2
root = "$lab/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$registry/operator:e2e"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {bin_dir = "$plugins", conf_dir = "$lab/cni"}
TOML
    start containerd containerd --config "$lab/containerd.toml"
    await containerd ctr version
}

start_kubelet() {
    cat >"$lab/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: $lab/volume-plugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 0%, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
YAML
    start kubelet kubelet --config "$lab/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "$api_host"
    await kubelet kubectl wait node/node --for condition=Ready --timeout 5s
}

push_image() {
    if ! "$root/hack/image.sh" "$registry/$1:e2e" "$2" >"$lab/$1.image" 2>"$lab/image.log"; then
        cat "$lab/image.log"
        return 1
    fi
}

start_node() {
    make_network
    start_registry
    push_image davit "$davit"
    push_image operator "$operator"
    start_etcd
    start_api_server
    start_controller_manager
    start scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false
    start_containerd
    start_kubelet
    start proxy kube-proxy --kubeconfig "$KUBECONFIG" --conntrack-max-per-core 0 --oom-score-adj 0 \
        --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
    await proxy fetch --config "$lab/admin.curlrc" "https://${services%.*}.1/readyz"
}

check_machine
lab_programs+=(kubelet kube-proxy kube-scheduler)
open_lab ""
start_node </dev/null >&2
printf '%s\n' "$lab"
read -r _ || true
