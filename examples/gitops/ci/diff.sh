#!/usr/bin/env bash
# Usage: ci/diff.sh BASE
#
# Prints one Markdown comment that compares the BundleDeployments under clusters/ with those of the commit BASE.
set -euo pipefail
export LC_ALL=C

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git diff --name-only --no-renames --relative -z "$1" -- 'clusters/*.yaml' 'clusters/*.yml' >"$scratch/changed"

# GitHub takes comments of 65,536 characters.
room=64000 left_out=0 comment=''
while IFS= read -r -d '' file; do
    for side in old new; do mkdir -p "$scratch/$side/$(dirname "$file")"; done
    git show "$1:./$file" >"$scratch/old/$file" 2>/dev/null || true
    if [[ -f $file ]]; then cat "$file"; fi >"$scratch/new/$file"
    count=$(cd "$scratch" && grep -lE "kind: *[\"']?BundleDeployment" "old/$file" "new/$file" | wc -l) || true
    if ((count == 2)); then
        report=$(cd "$scratch" && davit diff -o markdown "old/$file" "new/$file") || [[ $? == 1 ]]
    elif ((count == 1)); then
        report="BundleDeployments are added or removed in \`${file//[^[:alnum:]\/._-]/?}\`."
    else
        continue
    fi
    if ((${#comment} + ${#report} < room)); then comment+=$report$'\n\n'; else left_out=$((left_out + 1)); fi
done <"$scratch/changed"

if ((left_out)); then comment+="The diffs of $left_out more files do not fit in this comment."; fi
printf '%s\n' "${comment:-No BundleDeployment changes.}"
