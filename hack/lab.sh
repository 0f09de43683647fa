# shellcheck shell=bash
# A throwaway cluster on loopback, for the demo, `make dev` and the tests. Source this, then call `open_lab`.
# Whatever it starts ends with the calling shell, even if that is killed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
davit=${DAVIT:-${CARGO_TARGET_DIR:-$root/target}/debug/davit}
lab_programs=(etcd kube-apiserver kube-controller-manager kubectl crane)
api_host=127.0.0.1
api_flags=()
declare -A started=() ports=()

# open_lab [DIR]: finds the programs, and makes the folder that holds the lab's files until the shell ends.
open_lab() {
    local bin
    bin=$("$root/hack/tools.sh" "${lab_programs[@]}")
    if [[ ${1:-} ]]; then lab=$1; else lab=$(mktemp -d "${TMPDIR:-/tmp}/davit-lab.XXXXXX"); fi
    trap close_lab EXIT
    trap 'exit 130' INT
    trap 'exit 143' HUP PIPE TERM
    export PATH=$bin:$PATH KUBECONFIG=$lab/admin.kubeconfig KUBECACHEDIR=$lab/cache
    export NO_PROXY=127.0.0.1${NO_PROXY:+,$NO_PROXY}
    mkfifo "$lab/lifeline"
    exec 8<>"$lab/lifeline"
    exec 9<"$lab/lifeline"
}

close_lab() {
    trap '' HUP INT PIPE TERM
    # Its log is about to go, and is all that can explain the failures that followed.
    if [[ ${started[api-server]:-} ]] && ! kill -0 "${started[api-server]}" 2>/dev/null; then
        echo "the API server ended by itself:" >&2
        grep -E -m 1 -A 30 '^(panic|fatal error|F[0-9]{4} )' "$lab/api-server.log" >&2 ||
            tail -n 20 "$lab/api-server.log" >&2 || true
    fi
    exec 8>&-
    wait 2>/dev/null
    rm -rf "$lab"
}

# start NAME COMMAND...: runs it in the background, logging to NAME.log.
start() {
    local name=$1
    shift
    set -m # for a process group of its own
    "$root/hack/tether.sh" "$@" <&9 8>&- 9<&- >"$lab/$name.log" 2>&1 &
    set +m
    started[$name]=$!
}

# await NAME COMMAND...: repeats COMMAND until it works. Fails, showing NAME's log, if NAME ends or takes too long.
await() {
    local name=$1 deadline=$((SECONDS + 180))
    shift
    until "$@" >/dev/null 2>&1; do
        if ((SECONDS > deadline)) || ! kill -0 "${started[$name]}" 2>/dev/null; then
            printf 'gave up on %s, waiting for: %s\n' "$name" "$*" >&2
            tail -n 20 "$lab/$name.log" >&2
            return 1
        fi
        sleep 0.1
    done
}

# pick_port NAME: sets ports[NAME]. It is below the range from which the kernel gives ports to outgoing connections,
# which could otherwise take it before its server does.
pick_port() {
    local port
    while port=$((10000 + RANDOM % 10000)); do
        if [[ " ${ports[*]} " != *" $port "* ]] && ! grep -qs "$(printf ':%04X ' "$port")" /proc/net/tcp{,6}; then
            ports[$1]=$port
            return
        fi
    done
}

fetch() { curl --fail --silent --max-time 10 --noproxy '*' "$@"; }

# add_user NAME [GROUP]: writes NAME.token, NAME.kubeconfig and NAME.curlrc.
add_user() {
    local token
    token=$(openssl rand -hex 16)
    printf '%s' "$token" >"$lab/$1.token"
    printf '%s,%s,%s%s\n' "$token" "$1" "$1" "${2:+,$2}" >>"$lab/tokens.csv"
    printf 'cacert = "%s"\nheader = "Authorization: Bearer %s"\n' "$lab/certs/apiserver.crt" "$token" >"$lab/$1.curlrc"
    cat >"$lab/$1.kubeconfig" <<YAML
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: $1}}]
clusters: [{name: lab, cluster: {server: "$server", certificate-authority: certs/apiserver.crt}}]
users: [{name: $1, user: {token: "$token"}}]
YAML
}

start_etcd() {
    pick_port etcd
    pick_port etcd-peer
    local client=http://127.0.0.1:${ports[etcd]} peer=http://127.0.0.1:${ports[etcd-peer]}
    printf '%s' "$client" >"$lab/etcd-server"
    start etcd etcd --data-dir "$lab/etcd" --listen-client-urls "$client" --advertise-client-urls "$client" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
    await etcd fetch "$client/health"
}

start_api_server() {
    pick_port api
    server=https://$api_host:${ports[api]}
    printf '%s' "$server" >"$lab/server"
    add_user admin system:masters
    add_user controller
    openssl ecparam -name prime256v1 -genkey -noout -out "$lab/accounts.key"
    run_api_server
}

restart_api_server() {
    kill -KILL "${started[api-server]}"
    wait "${started[api-server]}" 2>/dev/null || true
    run_api_server
}

run_api_server() {
    # Aggregator routing: a webhook without endpoints fails at once, and no cluster IP is ever dialled.
    # WatchList: etcd 3.4 is too old for it.
    start api-server kube-apiserver --etcd-servers "http://127.0.0.1:${ports[etcd]}" --cert-dir "$lab/certs" \
        --bind-address "$api_host" --advertise-address "$api_host" --secure-port "${ports[api]}" \
        --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/16 --allow-privileged \
        --token-auth-file "$lab/tokens.csv" --authorization-mode RBAC \
        --service-account-issuer https://kubernetes.default.svc \
        --service-account-key-file "$lab/accounts.key" --service-account-signing-key-file "$lab/accounts.key" \
        --audit-policy-file "$root/hack/audit-policy.yaml" --audit-log-path "$lab/audit.log" --audit-log-maxsize 10000 \
        --enable-aggregator-routing --feature-gates WatchList=false "${api_flags[@]}"
    await api-server fetch --config "$lab/admin.curlrc" "$server/readyz"
}

start_controller_manager() {
    start controller-manager kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false \
        --root-ca-file "$lab/certs/apiserver.crt" --kube-api-qps 400 --kube-api-burst 800
    await controller-manager fetch --config "$lab/admin.curlrc" "$server/api/v1/namespaces/default/serviceaccounts/default"
}

# A control plane with davit's CRD and namespace, and a user `controller` whose requests go to audit.log.
start_control_plane() {
    start_etcd
    start_api_server
    kubectl apply --server-side --filename "$root/hack/controller-access.yaml" >/dev/null
    kubectl apply --server-side --kustomize "$root/crds" >/dev/null
    await api-server kubectl get bundledeployments
    # Only now, since its garbage collector looks for new kinds just twice a minute.
    start_controller_manager
    start pods "$root/hack/ready-pods.sh" "$lab"
}

# Sets $registry to its host and port.
start_registry() {
    pick_port registry
    registry=127.0.0.1:${ports[registry]}
    start registry crane registry serve --address "$registry"
    await registry fetch "http://$registry/v2/"
}

start_controller() {
    pick_port health
    pick_port metrics
    start controller env "KUBECONFIG=$lab/controller.kubeconfig" "$davit" controller \
        --system-namespace=davit-system "--health-probe-bind-address=127.0.0.1:${ports[health]}" \
        "--metrics-bind-address=127.0.0.1:${ports[metrics]}"
    await controller fetch "http://127.0.0.1:${ports[health]}/readyz"
}
