# shellcheck shell=bash
# Runs under systemd, in a root that install-salt.sh has prepared. /old.deb is an earlier release.
# shellcheck source=tests/packages/common.sh
source /checks/common.sh

# api TOKEN ROUTE CURL_OPTION...
api() { curl -sS --fail-with-body "$url/api/v1$2" -H "Authorization: Bearer $1" "${@:3}"; }
running_version() { "/proc/$(unit MainPID)/exe" --version; }
rollout_is() { api "$token" "/rollouts/$rollout" | jq --exit-status ".state == \"$1\"" >/dev/null; }

# What was stored, in the fields that every release has.
stored() {
    api "$token" "/jobs/$jid" | jq -c '{jid, user, function, args}, (.results[] | {minion, outcome, return})'
    api "$token" /api-keys | jq -c '.items[] | {id, name, rules}'
    api "$token" "/audit?jid=$jid" | jq -c '.items[] | {id, time, user, action}'
}

add_admin
systemctl enable --quiet --now salt-master salt-minion

check "the earlier release stores a login, an API key, a state run and a rollout"
apt install /old.deb
systemctl enable --quiet --now saltgate
old_version=$(running_version)
eventually curl --fail $url/readyz
accept_minion
token=$(log_in)
api_key=$(api "$token" /api-keys --json '{"name": "ci", "rules": ["test.*"]}' | jq -r .token)
echo '{% for n in range(300) %}{{ "state-%d: test.succeed_with_changes\n" % n }}{% endfor %}' >/srv/salt/many.sls
jid=$(api "$token" /jobs --json '{"target": "web1", "function": "state.apply", "args": ["many"], "wait_seconds": 120}' | jq -r .jid)
stored >/tmp/before
contains state-299 </tmp/before
rollout=$(api "$token" /rollouts --json '{"target": "web1", "function": "cmd.run", "batch_size": 1,
    "args": ["echo run >>/tmp/runs; until test -e /tmp/go; do sleep 0.2; done"]}' | jq -r .id)
eventually test -e /tmp/runs

check "the upgrade restarts it while that rollout's job is running"
apt install /dist/saltgate_*.deb
unit_is ActiveState active
test "$(running_version)" = "$(saltgate --version)"
test "$(running_version)" != "$old_version"
eventually curl --fail $url/readyz

check "the login, the API key, the history and the audit trail are whole, without Salt's job cache"
rm -r "$(dirname "$(grep -rlx "$jid" /var/cache/salt/master/jobs --include jid)")"
stored | diff /tmp/before -
SALTGATE_URL=$url SALTGATE_TOKEN=$api_key saltctl run web1 test.ping 2>&1 | contains '^1 succeeded$'
has_status() { api "$token" /status/minions/web1 | jq --exit-status '.status == "changed"'; }
eventually has_status

check "the rollout ends, and has run once"
rollout_is running
touch /tmp/go
eventually rollout_is done
api "$token" "/rollouts/$rollout" | jq --exit-status .ok >/dev/null
test "$(cat /tmp/runs)" = run
