# shellcheck shell=bash
# Set-up that demo, test and bench share. Each step does nothing when its work is already done.

set -euo pipefail

[[ -z ${SALTGATE_BIN:-} ]] || SALTGATE_BIN=$(realpath -- "$SALTGATE_BIN")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/saltgate
tools=$cache/tools/bin
requirements=tests/lab/requirements
uv_version=0.13.15
# The newest Python that all three releases of Salt run on. uv fetches it if the host has none.
python=3.11
# A distribution's is built with profile-guided optimisation. One that is earlier on PATH, such as
# pyenv's, is often built without, and runs Salt much more slowly.
! /usr/bin/python$python -c 'import sqlite3, ssl' &>/dev/null || python=/usr/bin/python$python

export PYTHONPATH=$PWD/tests
export PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/sbin:/sbin

step() { printf '==> [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

at_least() { printf '%s\n' "$1" "$2" | sort --check=quiet --version-sort; }

missing_packages=()

# need PACKAGE COMMAND...: the Debian package is missing if the command fails.
need() {
    local package=$1
    shift
    "$@" &>/dev/null || missing_packages+=("$package")
}

install_missing_packages() {
    ((${#missing_packages[@]})) || return 0
    local as_root=()
    ((EUID == 0)) || as_root=(sudo -n)
    if ! "${as_root[@]}" apt-get --version &>/dev/null; then
        die "these system packages are missing, and cannot be installed from here: ${missing_packages[*]}
On Debian or Ubuntu, run: sudo apt-get install ${missing_packages[*]}"
    fi
    step "Installing system packages: ${missing_packages[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing_packages[@]}" >/dev/null
    missing_packages=()
}

set_up_rust() {
    # Debian keeps a current Rust under these names, for its browsers.
    if ! command -v cargo >/dev/null; then
        grep -qx ID=debian /etc/os-release ||
            die "cargo is missing. Install Rust 1.95 or later with rustup (https://rustup.rs), then run this again."
        missing_packages+=(cargo-web rustc-web rustfmt-web rust-web-clippy)
    fi
    need gcc command -v cc
    need g++ command -v c++
    need libpam0g-dev test -e /usr/include/security/pam_appl.h
    install_missing_packages
    at_least 1.95 "$(cargo --version | cut -d' ' -f2)" ||
        die "this needs Rust 1.95 or later, and there is $(cargo --version). Use rustup (https://rustup.rs).
On Debian, the packages cargo-web, rustc-web, rustfmt-web and rust-web-clippy will do, once apt has the security updates."
}

# once NAME FINGERPRINT COMMAND...: fills $cache/NAME by the command, unless that was finished for
# this fingerprint. The stamp is written last, so an interrupted install starts again from nothing.
once() (
    local folder=$cache/$1 fingerprint=$2
    shift 2
    mkdir -p "$cache"
    exec 9>"$folder.lock"
    flock 9
    if [[ -e $folder/installed ]]; then
        [[ $(<"$folder/installed") != "$fingerprint" ]] || return 0
        rm "$folder/installed"
    else
        rm -rf "$folder"
    fi
    step "Installing ${folder##*/} into $cache"
    "$@" "$folder"
    echo "$fingerprint" >"$folder/installed"
)

install_uv() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check "uv==$uv_version"
}

install_environment() {
    "$cache/uv/bin/uv" venv --quiet --no-project --allow-existing --python "$python" "$2"
    "$cache/uv/bin/uv" pip install --quiet --python "$2" --requirement "$1"
}

# Compiled now, since PYTHONDONTWRITEBYTECODE would have each process compile them again.
install_tools() {
    UV_COMPILE_BYTECODE=1 install_environment "$@"
}

# set_up_lab RELEASE...: what a lab needs, with these releases of Salt.
set_up_lab() {
    need python3-venv python3 -c 'import ensurepip, venv'
    # Salt 3008 has a dependency that is built from C.
    need gcc command -v cc
    need python3-dev python3 -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
    [[ $python != /* ]] || need python3.11-dev test -e /usr/include/python3.11/Python.h
    need util-linux command -v nsenter
    need mount command -v mount
    need iproute2 command -v ss
    need procps command -v ps
    need openssl command -v openssl
    install_missing_packages

    once uv "$uv_version" install_uv
    once tools "$(cksum <$requirements/tools.txt)" install_tools $requirements/tools.txt
    local release install installs=()
    for release; do
        once "salt-$release" "$(cat $requirements/salt-{"$release",common,constraints}.txt | cksum)" \
            install_environment "$requirements/salt-$release.txt" &
        installs+=($!)
    done
    for install in "${installs[@]}"; do
        wait "$install"
    done
}

# Installing these would start them on the host, and give it accounts and a PAM file. So they are
# only unpacked, with whichever of their libraries the host lacks.
unpack_servers() {
    local folder=${*: -1} package
    local apt=(apt-get -qq -o "Dir::Cache=$folder/apt" -o "Dir::State::Lists=$folder/apt/lists"
        -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
    mkdir -p "$folder"/apt/{archives,lists}/partial
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends "${@:1:$#-1}"
    for package in "$folder"/apt/archives/*.deb; do
        dpkg --extract "$package" "$folder"
    done
    rm -r "$folder/apt"
}

install_python_ldap() {
    "$cache/uv/bin/uv" pip install --quiet --python "$cache/tools" --no-deps --target "$1" \
        --requirement $requirements/python-ldap.txt
}

# What only the tests need: an LDAP server and Salt's client for it, sshd, and a false clock.
set_up_peers() {
    local servers=(slapd openssh-server openssh-sftp-server)
    need openssh-client command -v ssh
    # The manual's examples.
    need curl command -v curl
    need jq command -v jq
    need libldap-dev test -e /usr/include/ldap.h
    need libsasl2-dev test -e /usr/include/sasl/sasl.h
    install_missing_packages
    once python-ldap "$(cksum <$requirements/python-ldap.txt)" install_python_ldap
    command -v apt-get >/dev/null || die "the tests need Debian's packages ${servers[*]}, and apt-get to fetch them"
    once servers "${servers[*]}" unpack_servers "${servers[@]}"
    once faketime libfaketime unpack_servers libfaketime
}

install_node_packages() {
    mkdir -p "$2"
    cp "$1"/package{,-lock}.json "$2"
    npm ci --prefix "$2" --ignore-scripts --no-audit --no-fund --loglevel error
}

# The client generators and Schemathesis.
set_up_api_tools() {
    need nodejs command -v node
    need npm command -v npm
    need default-jre-headless command -v java
    install_missing_packages
    once api-tools "$(cksum <$requirements/api-tools.txt)" install_tools $requirements/api-tools.txt
    once node-clients "$(cksum <tests/clients/package-lock.json)" install_node_packages tests/clients
}

# PostgreSQL, PgBouncer, Redis, nginx and an OpenID provider.
set_up_services() {
    need nodejs command -v node
    need npm command -v npm
    install_missing_packages
    once services "postgresql nginx" unpack_servers postgresql nginx
    once redis redis-server unpack_servers redis-server redis-tools
    once pgbouncer pgbouncer unpack_servers pgbouncer
    once oidc-provider "$(cksum <tests/oidc/package-lock.json)" install_node_packages tests/oidc
}

# The browser, the fonts that the console asks for, and what builds and checks it.
set_up_console() {
    need nodejs command -v node
    need npm command -v npm
    need chromium command -v chromium chromium-browser
    # Only Debian packages it. Elsewhere the tests use the whole browser.
    ! grep -qx ID=debian /etc/os-release || need chromium-headless-shell command -v chromium-headless-shell
    need fonts-inter test -d /usr/share/fonts/opentype/inter
    need fonts-dejavu-core test -d /usr/share/fonts/truetype/dejavu
    install_missing_packages
    at_least v18.18 "$(node --version)" ||
        die "the console's tools need Node 18.18 or later, and this is $(node --version)"
    if ! cmp --silent static/package-lock.json static/node_modules/installed; then
        step "Installing static/node_modules"
        npm ci --prefix static --loglevel error
        cp static/package-lock.json static/node_modules/installed
    fi
}

# build debug|release [CARGO ARGUMENTS]: leaves the binary's path in SALTGATE_BIN.
# One that is named there already is used as it is.
build() {
    if [[ -z ${SALTGATE_BIN:-} ]]; then
        set_up_rust
        step "Building saltgate ($1)"
        cargo build --locked --profile "${1/debug/dev}" "${@:2}"
        SALTGATE_BIN=$(realpath -- "${CARGO_TARGET_DIR:-target}/$1/saltgate")
    fi
    export SALTGATE_BIN
}
