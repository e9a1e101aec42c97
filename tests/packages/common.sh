# shellcheck shell=bash
set -euo pipefail
trap 'echo "failed: $BASH_COMMAND" >&2; tail -n 30 /tmp/log >&2' ERR

url=http://127.0.0.1:8000

eventually() {
    local deadline=$((SECONDS + 180))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || return 1
        sleep 0.5
    done
}

pepper() { /opt/pepper/bin/pepper -u $url -a pam --username admin --password "$SALTGATE_ADMIN_PASSWORD" "$@"; }
minion_answers() { pepper web1 test.ping | grep '"ret": true'; }

start_minion() {
    printf 'master: 127.0.0.1\nid: web1\nacceptance_wait_time: 1\n' >/etc/salt/minion
    salt-minion &>>/tmp/log &
}
