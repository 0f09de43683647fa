#!/usr/bin/env bash
# Times `davit catalog list` on generated catalogs in a registry on loopback. Needs GNU time.
# Fails if 100 MB take 3 s or more, or 64 MiB more memory than a catalog of one package.
set -euo pipefail
# shellcheck source=hack/lab.sh
source "$(dirname "$0")/lab.sh"

# publish FORMAT BYTES: pushes a catalog that is one file, and sets $image and $packages.
publish() {
    local file=$lab/configs/catalog.$1
    image=$registry/catalog:$1-$2
    mkdir "$lab/configs"
    awk -v "format=$1" -v "bytes=$2" -f "$root/hack/catalog.awk" >"$file"
    packages=$(grep -c defaultChannel "$file")
    tar -C "$lab" -czf "$lab/layer.tar.gz" configs
    rm -r "$lab/configs"
    crane append --oci-empty-base --new_layer "$lab/layer.tar.gz" --new_tag "$image" &>"$lab/crane.log"
    crane mutate --label operators.operatorframework.io.index.configs.v1=/configs "$image" &>"$lab/crane.log"
}

# Sets $seconds and $cpu to those of the median of five runs, and $kib to the highest peak of resident memory.
measure() {
    for _ in 1 2 3 4 5; do
        env time --append --output "$lab/times" --format '%e %U %S %M' "$davit" catalog list "$image" >"$lab/list"
        if [[ $(grep -c ' 1\.16\.0 ' "$lab/list") != "$packages" ]]; then
            echo "expected the heads of $packages packages" >&2
            return 1
        fi
    done
    read -r seconds cpu < <(sort -n "$lab/times" | awk 'NR == 3 { print $1, $2 + $3 }')
    kib=$(awk '$4 > most { most = $4 } END { print most }' "$lab/times")
    rm "$lab/times"
}

lab_programs=(crane)
open_lab ""
start_registry
publish json 1
measure
baseline=$kib
missed=0
printf '%-8s%10s%10s%10s%12s\n' format packages seconds CPU 'extra MiB'
for format in json yaml; do
    publish "$format" 100000000
    measure
    extra=$(((kib - baseline + 1023) / 1024))
    printf '%-8s%10d%10s%10s%12d\n' "$format" "$packages" "$seconds" "$cpu" "$extra"
    ((${seconds%.*} < 3 && extra < 64)) || missed=1
done
exit "$missed"
