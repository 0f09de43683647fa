#!/usr/bin/env bash
# Usage: hack/ready-pods.sh DIR
#
# Stands in for the scheduler and the kubelet of the lab in DIR: it marks each new pod Ready, unless one of its images
# has "broken" in its name. The real workload controllers do the rest.
set -u
dir=$1
server=$(<"$dir/server")
ready='{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}'
columns='{.type} {.object.metadata.namespace} {.object.metadata.name} {.object.spec.containers[*].image}{"\n"}'

# The API server ends every watch after a while.
while sleep 0.1; do
    kubectl get pods --all-namespaces --field-selector status.phase=Pending --watch --output-watch-events \
        --output "jsonpath=$columns" |
        while read -r event namespace name images; do
            if [[ $event == ADDED && $images != *broken* ]]; then
                curl --silent --show-error --retry 5 --noproxy '*' --output /dev/null --config "$dir/admin.curlrc" \
                    --request PATCH --header 'Content-Type: application/merge-patch+json' --data "$ready" \
                    "$server/api/v1/namespaces/$namespace/pods/$name/status"
            fi
        done
done
