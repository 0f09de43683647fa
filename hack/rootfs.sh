#!/usr/bin/env bash
# Usage: hack/rootfs.sh DIR PROGRAM...
#
# Lays out an image's files in DIR: the programs in /usr/local/bin, the libraries that they load on this machine, its
# CA certificates, and the user 65532. The Dockerfile and hack/image.sh both use it, so their images are alike.
set -euo pipefail
umask 022

if (($# < 2)); then echo "usage: hack/rootfs.sh DIR PROGRAM..." >&2 && exit 2; fi
dir=$1
shift
libraries=()

add_program() {
    local copy=$dir/usr/local/bin/${1##*/} loaded library
    install -D -m 755 "$1" "$copy"
    strip "$copy"
    loaded=$(ldd "$1" 2>/dev/null) || return 0 # a static program
    if [[ $loaded == *'not found'* ]]; then printf '%s lacks a library:\n%s\n' "$1" "$loaded" >&2 && return 1; fi
    while read -r library; do
        install -D -m 755 "$library" "$dir$library"
        libraries+=("$library")
    done < <(grep -o '/[^ ]*' <<<"$loaded")
}

add_certificates() {
    local bundle
    for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
        if [[ -s $bundle ]]; then
            install -D -m 644 "$bundle" "$dir/etc/ssl/certs/ca-certificates.crt"
            return
        fi
    done
    echo "this machine has no CA certificates; install ca-certificates" >&2
    return 1
}

# Vulnerability scanners read these, and the libraries' licences must travel with them.
describe_packages() {
    local package
    if ((${#libraries[@]} == 0)) || ! type -P dpkg-query >/dev/null; then return; fi
    install -D -m 644 /etc/os-release "$dir/etc/os-release"
    mkdir -p "$dir/var/lib/dpkg/status.d"
    while read -r package; do
        dpkg-query --status "$package" >"$dir/var/lib/dpkg/status.d/${package%:*}"
        package=/usr/share/doc/${package%:*}/copyright
        if [[ -e $package ]]; then install -D -m 644 "$package" "$dir$package"; fi
    done < <(dpkg-query --search "${libraries[@]/#/*}" 2>/dev/null | grep -oE '^[a-z0-9.+-]+:[a-z0-9]+' | sort -u)
}

for program; do add_program "$program"; done
add_certificates
describe_packages
install -d -m 1777 "$dir/tmp"
echo 'davit:x:65532:65532::/tmp:/sbin/nologin' >"$dir/etc/passwd"
echo 'davit:x:65532:' >"$dir/etc/group"
echo 'hosts: files dns' >"$dir/etc/nsswitch.conf"
