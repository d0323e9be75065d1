#!/usr/bin/env bash
# Installs Rockling as a service, upgrades it, or removes it. Safe to run again.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive PATH=$PATH:/usr/sbin:/sbin
unset ROCKLING_HOME ROCKLING_HOST ROCKLING_PORT ROCKLING_URL

readonly STATE=/var/lib/rockling SETTINGS=/etc/default/rockling

usage() {
    cat <<END
Usage: sudo ./install.sh [--no-speech] [PACKAGE]
       sudo ./install.sh --uninstall

PACKAGE is the path or URL of a rockling_VERSION_ARCH.deb. Without it, one is
built from this clone. --uninstall keeps the models, keys and settings.
--no-speech leaves out the libraries for hearing and speaking (about 350 MB).
END
}

step() { printf '\n==> %s\n' "$*"; }
warn() { echo "Warning: $*" >&2; }
fail() {
    echo "Error: $*" >&2
    exit 1
}

# A board that has just booted is often busy with its own upgrades, and holds the lock.
apt_get() {
    apt-get --quiet --yes --no-install-recommends -o DPkg::Lock::Timeout=300 \
        -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold "$@" </dev/null
}

# The lists are fetched only if those at hand will not do, so an offline board can install too.
apt_install() {
    if ! apt_get install --download-only "$@" >/dev/null 2>&1; then
        apt_get update || warn "The package lists could not be updated."
    fi
    apt_get install "$@" || fail "apt could not install it; its reason is above."
}

need_space() {
    local free
    free=$(df --output=avail --block-size=1M "$1" | tail -n 1)
    ((free >= $2)) || fail "$1 has $((free)) MB free, and needs $2. Make room, and run this again."
}

check_machine() {
    architecture=$(dpkg --print-architecture)
    [[ $architecture == arm64 || $architecture == amd64 ]] ||
        fail "This system is $architecture. Rockling needs a 64-bit one: arm64 or amd64."
    local glibc
    glibc=$(getconf GNU_LIBC_VERSION)
    dpkg --compare-versions "${glibc#* }" ge 2.35 ||
        fail "This system is too old ($glibc). Rockling needs Debian 12, Ubuntu 22.04 or later."
    [[ -d /run/systemd/system ]] ||
        fail "systemd is not running, so there can be no service. In a clone, use: make run"
    need_space /usr 600
}

download() {
    step "Fetching the package"
    command -v curl >/dev/null || apt_install curl ca-certificates
    curl --fail --location --retry 3 --progress-bar --output "$package" "$1" ||
        fail "The download failed. Check the address, or fetch the file yourself and name it."
}

build() {
    local clone owner version
    clone=$(dirname "$(realpath "$0")")
    [[ -d $clone/scripts/deb ]] || fail "This is no clone of Rockling. Name a .deb or its URL."
    step "Building the package"
    need_space "$clone" 3000
    apt_install build-essential ca-certificates cmake ninja-build python3-venv
    # As the clone's owner, who would otherwise find root's files in it.
    owner=$(id -nu "$(stat --format=%u "$clone")" 2>/dev/null) || owner=root
    runuser -u "$owner" -- make --no-print-directory -C "$clone" deb ARCH="$architecture" ||
        fail "The build failed; its reason is above. Running this again picks up where it stopped."
    version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' "$clone/appliance/__init__.py")
    cp "$clone/dist/rockling_${version}_$architecture.deb" "$package"
}

obtain() {
    case "${1,,}" in
    "") build ;;
    http://* | https://*) download "$1" ;;
    *)
        [[ -f $1 ]] || fail "There is no file $1. Name a .deb or its URL."
        cp -- "$1" "$package"
        ;;
    esac
    chmod 0644 "$package"
    [[ $(dpkg-deb --field "$package" Package 2>/dev/null) == rockling ]] ||
        fail "$1 is not a Rockling package. Get rockling_VERSION_$architecture.deb."
    [[ $(dpkg-deb --field "$package" Architecture) == "$architecture" ]] ||
        fail "$1 is for another processor. Get rockling_VERSION_$architecture.deb."
}

install_package() {
    local new old
    new=$(dpkg-deb --field "$package" Version)
    old=$(dpkg-query --show --showformat='${Version}' rockling 2>/dev/null || true)
    if dpkg --compare-versions "$new" lt "$old"; then
        fail "Rockling $old is newer than $new. To go back, see docs/guide/backup.md."
    fi
    step "Installing Rockling $new"
    apt_install --reinstall "$package"
}

fetch_npu_runtime() {
    grep -Eqs 'rockchip,(rk3588|rk3576|rk3562|rv1126b)' /sys/firmware/devicetree/base/compatible ||
        return 0
    ! compgen -G "$STATE/runtimes/rkllm/*/librkllmrt.so" >/dev/null || return 0
    step "Fetching Rockchip's NPU runtime"
    rockling engine install rkllm ||
        warn "Models run on the CPU until this succeeds: sudo rockling engine install rkllm"
}

# Some are under the GPL, so they are not in the package. A subshell, since failing is allowed.
fetch_speech_libraries() {
    step "Fetching the speech libraries"
    (need_space /var/lib 1000 && { command -v pip3 >/dev/null || apt_install python3-pip; } &&
        rockling engine install speech) ||
        warn "Rockling cannot hear or speak until this succeeds: sudo rockling engine install speech"
}

# The unit counts as started only once the daemon serves.
start() {
    step "Starting Rockling"
    if ! { systemctl enable --now rockling.service && rockling list >/dev/null; }; then
        journalctl --unit=rockling.service --lines=10 --no-pager --output=cat >&2 || true
        fail "Rockling did not start; its log is above. Its address and port are set in $SETTINGS."
    fi
}

welcome() {
    local link
    link=$(rockling admin-link 2>/dev/null) || fail "Rockling gave no link. Try: rockling admin-link"
    step "Rockling is running"
    echo "Address for apps:  ${link%%/admin/*}"
    echo "Set the password:  $link"
    echo "That link works once, and a password stays as it is without it. For another: sudo rockling admin-link"
    if [[ ${SUDO_USER:-root} != root && " $(id -nG "$SUDO_USER") " != *" rockling "* ]]; then
        echo "To use the command line without sudo: sudo usermod -aG rockling $SUDO_USER"
    fi
}

uninstall() {
    if [[ $(dpkg-query --show --showformat='${db:Status-Status}' rockling 2>/dev/null) == \
        @(|not-installed|config-files) ]]; then
        echo "Rockling is not installed."
    else
        apt_get remove rockling
    fi
    [[ ! -e $STATE ]] || echo "To delete its models, keys and settings too: sudo apt purge rockling"
}

main() {
    local argument speech=yes rest=() typed=$*
    for argument; do
        if [[ $argument == --no-speech ]]; then speech=no; else rest+=("$argument"); fi
    done
    set -- "${rest[@]}"
    case "$#:${1-}" in
    1:-h | 1:--help) usage && return ;;
    0: | 1:--uninstall | 1:[!-]*) ;;
    *) usage >&2 && exit 2 ;;
    esac
    ((EUID == 0)) || fail "This needs root: sudo $0 $typed"
    command -v apt-get >/dev/null || fail "This needs Debian, Armbian or Ubuntu. Elsewhere: make run"
    if [[ ${1-} == --uninstall ]]; then
        uninstall
        return
    fi

    check_machine
    scratch=$(mktemp --directory --tmpdir=/var/tmp)
    trap 'rm -rf "$scratch"' EXIT
    chmod 0755 "$scratch" # apt reads packages as a user of its own.
    package=$scratch/rockling.deb
    obtain "$(sed -E 's/^[[:space:]]+|[[:space:]]+$//g' <<<"${1-}")"
    install_package
    fetch_npu_runtime
    start
    [[ $speech == no ]] || fetch_speech_libraries
    step "Checking the machine"
    rockling doctor || warn "Rockling runs, but mend the failures above."
    welcome
}

main "$@"
