#!/usr/bin/env bash
# Usage: hack/rootfs.sh DIR PROGRAM
#
# Lays out an image's files in DIR: PROGRAM in /usr/local/bin, the libraries that it loads on this machine, its CA
# certificates, and the user 65532. A PROGRAM called davit brings along the programs that it runs.
# The Dockerfile and hack/image.sh both use this, so their images are alike.
set -euo pipefail
umask 022

if (($# != 2)); then echo "usage: hack/rootfs.sh DIR PROGRAM" >&2 && exit 2; fi
dir=$1
origins=()

# add FILE PATH: copies a program, with its libraries.
add() {
    local loaded library
    install -D -m 755 "$1" "$dir$2"
    origins+=("$(realpath "$1")")
    loaded=$(ldd "$dir$2" 2>/dev/null) || return 0 # a static program
    if [[ $loaded == *'not found'* ]]; then printf '%s lacks a library:\n%s\n' "$1" "$loaded" >&2 && return 1; fi
    while read -r library; do
        if [[ ! -e $dir$library ]]; then
            install -D -m 755 "$library" "$dir$library"
            origins+=("$library")
        fi
    done < <(grep -o '/[^ ]*' <<<"$loaded")
}

add_companions() {
    local bin helpers program found
    bin=$("$(dirname "$0")/tools.sh" helm kustomize)
    for program in helm kustomize; do add "$bin/$program" "/usr/local/bin/$program"; done
    # The system's own come first, since scanners know their packages.
    for program in git ssh; do
        found=$(PATH=/usr/bin:$PATH type -P "$program") || { echo "the image needs $program; install it" >&2 && return 1; }
        add "$found" "/usr/local/bin/$program"
    done
    helpers=$(env -u GIT_EXEC_PATH "$dir/usr/local/bin/git" --exec-path)
    add "$helpers/git-remote-http" "$helpers/git-remote-http"
    ln -s git-remote-http "$dir$helpers/git-remote-https"
    # git starts ssh and its credential helper through a shell.
    add /bin/sh /bin/sh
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

# Vulnerability scanners read these, and the licences must travel with the files.
describe_packages() {
    local package owners
    if ! type -P dpkg-query >/dev/null; then return; fi
    install -D -m 644 /etc/os-release "$dir/etc/os-release"
    mkdir -p "$dir/var/lib/dpkg/status.d"
    # Debian may know a file with or without /usr, and knows nothing of some.
    origins=("${origins[@]#/usr}")
    owners=$(dpkg-query --search "${origins[@]/#/*}" 2>/dev/null) || true
    while read -r package; do
        dpkg-query --status "$package" >"$dir/var/lib/dpkg/status.d/${package%:*}"
        package=/usr/share/doc/${package%:*}/copyright
        if [[ -e $package ]]; then install -D -m 644 "$package" "$dir$package"; fi
    done < <(grep -oP '^[a-z0-9.+-]+(:[a-z0-9]+)?(?=[:,] )' <<<"$owners" | sort -u)
}

add "$2" "/usr/local/bin/${2##*/}"
strip "$dir/usr/local/bin/${2##*/}"
if [[ ${2##*/} == davit ]]; then add_companions; fi
add_certificates
describe_packages
install -d -m 1777 "$dir/tmp"
echo 'davit:x:65532:65532::/tmp:/sbin/nologin' >"$dir/etc/passwd"
echo 'davit:x:65532:' >"$dir/etc/group"
echo 'hosts: files dns' >"$dir/etc/nsswitch.conf"
