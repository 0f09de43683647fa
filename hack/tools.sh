#!/usr/bin/env bash
# Usage: hack/tools.sh [PROGRAM...]
#
# Links the named programs of hack/tools.table (default: those of `make test`) into one folder, and prints that folder.
# It needs no root, and keeps what it installs in the tools folder.
#
#   DAVIT_TOOLS_DIR     the tools folder (default: .tools)
#   DAVIT_TOOLS_FROM    where to look, in order (default: path conda apt release)
#   DAVIT_TOOLS_MIRROR  fetch https://HOST/PATH from $DAVIT_TOOLS_MIRROR/HOST/PATH instead
set -euo pipefail

hack=$(cd "$(dirname "$0")" && pwd)
tools=$(realpath -m "${DAVIT_TOOLS_DIR:-$hack/../.tools}")
read -ra origins <<<"${DAVIT_TOOLS_FROM:-path conda apt release}"
declare -A table
programs=()

say() { printf 'tools: %s\n' "$*" >&2; }

read_table() {
    local key value
    while read -r key value; do
        case $key in
        '' | '#'*) ;;
        program) programs+=("$value") ;;
        *) table[${programs[-1]} $key]=$value ;;
        esac
    done <"$hack/tools.table"
}

field() { printf '%s' "${table[$program $1]:-}"; }

fits() {
    local ask version
    read -ra ask <<<"$(field ask)"
    version=$("$1" "${ask[@]}" 2>&1 </dev/null) && [[ $version =~ $(field fits) ]]
}

# Each from_* prints the path of the program, or fails. They run as conditions, where `set -e` does not apply.

from_path() {
    local found
    while read -r found; do
        if fits "$found"; then
            printf '%s\n' "$found"
            return
        fi
    done < <(type -ap "$program")
    return 1
}

from_conda() {
    local package conda prefix
    package=$(field conda)
    conda=$(type -P micromamba || type -P mamba || type -P conda) && [[ $package ]] || return
    prefix=$tools/conda/${package/=/-}
    if ! fits "$prefix/bin/$program"; then
        say "installing $package from conda-forge"
        rm -rf "$prefix"
        "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2 || return
    fi
    printf '%s\n' "$prefix/bin/$program"
}

from_apt() {
    local package folder=$tools/apt/$program
    package=$(field apt)
    [[ $package && $(type -P apt-get) ]] || return
    say "unpacking the Debian package $package"
    rm -rf "$folder" && mkdir -p "$folder" && cd "$folder" || return
    apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package" >&2 && dpkg -x ./*.deb . && rm ./*.deb || return
    printf '%s\n' "$folder/usr/bin/$program"
}

expand() {
    local text=$1 arch uname mixed
    case $(uname -sm) in
    'Linux x86_64') arch=amd64 uname=x86_64 mixed=x86_64 ;;
    'Linux aarch64') arch=arm64 uname=aarch64 mixed=arm64 ;;
    *) say "no release of $program is known for $(uname -sm)" && return 1 ;;
    esac
    text=${text//'{version}'/$(field version)}
    text=${text//'{arch}'/$arch}
    text=${text//'{uname}'/$uname}
    printf '%s' "${text//'{mixed}'/$mixed}"
}

download() {
    local url=$1
    if [[ ${DAVIT_TOOLS_MIRROR:-} ]]; then url=${DAVIT_TOOLS_MIRROR%/}/${url#https://}; fi
    curl --fail --silent --show-error --location --retry 3 --connect-timeout 20 --max-time 900 --output "$2" -- "$url"
}

verify() {
    local url=$1 file=${1##*/} sums published actual
    sums=$(field sums)
    if [[ $sums == none ]]; then
        say "$program publishes no checksums, so only TLS vouches for $file"
        return
    fi
    sums=${sums//'{url}'/$url}
    sums=$(expand "${sums//'{folder}'/${url%/*}}") && download "$sums" sums || return
    # Either a bare hash, or lines of a hash and a file name.
    published=$(awk -v file="$file" '{ sub(/^.*[*\/]/, "", $2) } $1 != "" && ($2 == "" || $2 == file) { print $1; exit }' sums)
    actual=$(sha256sum <"$file") || return
    if [[ $published != "${actual%% *}" ]]; then
        say "$file does not have the checksum that $sums gives"
        return 1
    fi
}

from_release() {
    local url member folder=$tools/release/$program
    url=$(expand "$(field url)") && [[ $url ]] || return
    say "downloading $url"
    rm -rf "$folder" && mkdir -p "$folder" && cd "$folder" || return
    download "$url" "${url##*/}" && verify "$url" || return
    if [[ $url == *.tar.* ]]; then
        member=$(field member)
        tar --extract --no-same-owner --file "${url##*/}" && rm "${url##*/}" || return
        member=$(find "$folder" -type f -name "${member:-$program}" -print -quit)
    else
        member=$folder/${url##*/}
    fi
    chmod +x "$member" && printf '%s\n' "$member"
}

provide() {
    local program=$1 origin found
    if [[ ! $(field fits) ]]; then
        say "$program is not in hack/tools.table"
        return 1
    fi
    if fits "$tools/bin/$program"; then return; fi
    for origin in "${origins[@]}"; do
        if found=$("from_$origin") && fits "$found"; then
            ln -sfn "$(realpath -s "$found")" "$tools/bin/$program"
            return
        fi
    done
    say "found no $program whose version matches '$(field fits)' in: ${origins[*]}. Put one on PATH."
    return 1
}

read_table
mkdir -p "$tools/bin"
exec 9>"$tools/lock"
flock 9
if (($# == 0)); then
    for program in "${programs[@]}"; do [[ $(field only) ]] || set -- "$@" "$program"; done
fi
for name; do provide "$name"; done
printf '%s\n' "$tools/bin"
