# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# Runs the Debian root in $work/root with systemd-nspawn, whether or not the host runs systemd.

# The host's own certificates, for the steps that download.
online=(--bind-ro /etc/ssl/certs/ca-certificates.crt:/run/host.crt --resolv-conf copy-host
    --setenv={SSL_CERT_FILE,PIP_CERT,CARGO_HTTP_CAINFO,NODE_EXTRA_CA_CERTS}"=/run/host.crt")

cgroup=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)
cgroup+=$(sed -n 's/^0:://p' /proc/self/cgroup)
cgroup=${cgroup%/}/saltgate-${work##*/}

# nspawn gets a /run of its own and sees no cgroup but a new one, so it cannot change the host's.
nspawn() (
    mkdir -p "$cgroup"
    echo $BASHPID >"$cgroup/cgroup.procs"
    # For a root without systemd, it would otherwise mount the host's cgroup v1 tree.
    export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1
    exec unshare --cgroup --pid --fork --mount-proc sh -ec \
        'mount -t tmpfs tmpfs /run; mount -t cgroup2 cgroup2 /sys/fs/cgroup; exec "$@"' - \
        systemd-nspawn --quiet --directory "$work/root" --machine salt --register no --keep-unit \
        --link-journal no --timezone off --console pipe "$@" </dev/null
)

boot() {
    nspawn --boot --private-network "$@" &>"$work/console" &
    local deadline=$((SECONDS + 120))
    until inside systemctl is-active multi-user.target &>/dev/null; do
        if ((SECONDS > deadline)) || [[ ! -e /proc/$! ]]; then
            cat "$work/console" >&2
            return 1
        fi
        sleep 0.5
    done
}

inside() {
    local init
    init=$(head -n 1 "$cgroup/payload/init.scope/cgroup.procs") || return
    nsenter --target "$init" --all env --ignore-environment HOME=/root LANG=C.UTF-8 \
        PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "$@"
}

# Ends whatever runs in the root, and removes its cgroups.
halt() {
    [[ -d $cgroup ]] || return 0
    echo 1 >"$cgroup/cgroup.kill"
    timeout 30 sh -c 'while grep -q "populated 1" "$0"; do sleep 0.1; done' "$cgroup/cgroup.events"
    find "$cgroup" -depth -type d -delete
}
