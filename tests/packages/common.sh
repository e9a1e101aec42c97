# shellcheck shell=bash
set -Eeuo pipefail

url=http://127.0.0.1:8000
password=lab-secret
export PYTHONWARNINGS=ignore

show_logs() {
    if [[ -d /run/systemd/system ]]; then journalctl --no-pager --lines 30; else tail -n 30 /tmp/log; fi
}
trap 'echo "failed at ${BASH_SOURCE[0]}:$LINENO, called from line ${BASH_LINENO[*]}" >&2; ((BASH_SUBSHELL)) || show_logs >&2' ERR

check() { echo "  - $*"; }

# `set -e` does not hold in the command, so give it one pipeline.
eventually() {
    local deadline=$((SECONDS + 120))
    until "$@" &>/dev/null; do
        if ((SECONDS > deadline)); then
            echo "never came true: $*" >&2
            return 1
        fi
        sleep 0.5
    done
}

# `set -e` ignores `! command`.
fails() { if "$@"; then return 1; fi; }

# Unlike `grep -q`, it reads to the end, so that the writer does not fail.
contains() {
    local text
    text=$(cat)
    grep -q -- "$1" <<<"$text" && return
    printf 'no "%s" in: %s\n' "$1" "${text:0:2000}" >&2
    return 1
}

export DEBIAN_FRONTEND=noninteractive
apt() { apt-get --yes -qq "$@" >/dev/null; }
unit() { systemctl show --value --property "$1" saltgate; }
unit_is() { unit "$1" | contains "^$2$"; }
unit_is_not() { test "$(unit "$1")" != "$2"; }

pepper() { /opt/pepper/bin/pepper -u $url -a pam --username admin --password $password "$@"; }
minion_answers() { pepper web1 test.ping | contains '"ret": true'; }

saltctl_works() {
    SALTGATE_URL=$url SALTGATE_TOKEN=$(log_in) saltctl run web1 test.ping 2>&1 | contains '^1 succeeded$'
    ldd "$(command -v saltctl)" | fails grep -E 'libpam|libstdc|libzmq|libsqlite'
}

log_in() {
    curl -sS --fail $url/login -d username=admin -d password=$password -d eauth=pam \
        -o /dev/null -w '%header{x-auth-token}'
}

# runner TOKEN FUNCTION CURL_OPTION...: prints the way that served it, and leaves the answer in /tmp/answer.
runner() {
    curl -sS --fail $url -H "X-Auth-Token: $1" -d client=runner -d "fun=$2" "${@:3}" \
        -o /tmp/answer -w '%header{x-saltgate-served-by}\n'
}

accept_minion() {
    eventually test -e /etc/salt/pki/master/minions_pre/web1
    pepper --client=wheel key.accept match=web1 | contains web1
    eventually minion_answers
}

start_minion() {
    printf 'master: 127.0.0.1\nid: web1\nacceptance_wait_time: 1\n' >/etc/salt/minion
    salt-minion &>>/tmp/log &
}

add_admin() {
    useradd --no-user-group admin
    chpasswd <<<"admin:$password"
}
