# shellcheck shell=bash
# Runs under systemd, in a root that install-salt.sh has prepared.
# shellcheck source=tests/packages/common.sh
source /checks/common.sh

port_is_with() { ss -Hltn --cgroup "sport = ${2:-8000}" | contains "/$1.service"; }
is_logged_in() { curl -sS --fail $url/keys -H "X-Auth-Token: $token" | contains web1; }

all_ways_work() {
    eventually curl --fail $url/readyz
    eventually minion_answers
    runner "$token" jobs.list_jobs | contains native
    contains test.ping </tmp/answer
    runner "$token" salt.cmd -d arg=cmd.run -d arg='cat /proc/self/cgroup' | contains worker
    contains saltgate.service </tmp/answer
    pepper --client=runner salt.cmd cmd.run whoami | contains '"salt"'
}

add_admin
systemctl enable --quiet --now salt-master salt-minion salt-api
eventually log_in

check "installing starts nothing"
(cd /dist && sha256sum --check --quiet SHA256SUMS)
apt install /dist/saltgate_*.deb
unit_is ActiveState inactive
unit_is UnitFileState disabled
port_is_with salt-api
saltgate check >/dev/null

check "the unit is sound, and the man page is there"
systemd-analyze verify saltgate.service 2>&1 | fails grep .
man saltgate | contains --listen

check "a start fails, and says why, while salt-api has the port"
fails systemctl start saltgate 2>/dev/null
unit_is ActiveState failed
status_shows_cause() { (systemctl status saltgate || true) | contains '8000.*in use'; }
eventually status_shows_cause
port_is_with salt-api

check "it takes the port over, and answers as soon as it has started"
systemctl disable --quiet --now salt-api
systemctl enable --quiet --now saltgate
curl -sS --fail $url/healthz >/dev/null
unit_is Type notify
port_is_with saltgate

check "logins, keys, jobs and runners work within the unit's limits"
grep -cP '^(NoNewPrivs:\t1|Seccomp:\t2)$' "/proc/$(unit MainPID)/status" | contains 2
nsenter --target "$(unit MainPID)" --mount test ! -w /usr/bin
password=wrong fails log_in 2>/dev/null
token=$(log_in)
eventually curl --fail $url/readyz
accept_minion
all_ways_work

check "saltctl is there, with its man pages and completions"
saltctl_works
man saltctl-rollout-start | contains --hold-after
test -s /usr/share/bash-completion/completions/saltctl

check "the watchdog is fed"
eventually unit_is_not WatchdogTimestampMonotonic "$(unit WatchdogTimestampMonotonic)"
unit_is NRestarts 0

check "a reload applies a new setting in the same process"
pid=$(unit MainPID)
fails curl --silent --fail $url/metrics
echo 'saltgate: {metrics_access: anyone}' >/etc/salt/master.d/saltgate.conf
systemctl reload saltgate
eventually curl --fail $url/metrics
eventually unit_is ActiveState active
unit_is MainPID "$pid"

check "a reload fails on a bad config, and it serves on"
echo 'SALTGATE_OPTIONS="--listen 127.0.0.1:8000 -l info"' >/etc/default/saltgate
echo 'saltgate: {metrics_access: everybody}' >/etc/salt/master.d/saltgate.conf
fails systemctl reload saltgate 2>/dev/null
journal_has_cause() { journalctl --unit saltgate | contains metrics_access; }
eventually journal_has_cause
unit_is MainPID "$pid"
refusal_is_counted() { curl -sS $url/metrics | contains '^saltgate_reloads_total{result="refused"} 1$'; }
eventually refusal_is_counted
echo 'saltgate: {metrics_access: anyone}' >/etc/salt/master.d/saltgate.conf
systemctl reload saltgate
rm /etc/default/saltgate

check "it comes back after a crash"
kill -KILL "$pid"
eventually unit_is NRestarts 1
eventually curl --fail $url/readyz

check "a busy worker finishes its orchestration across a restart"
cat >/srv/salt/slow.sls <<'END'
wait:
  cmd.run:
    - name: cat /proc/self/cgroup >/tmp/begun; until test -e /tmp/go; do sleep 0.2; done
    - timeout: 120
finish:
  salt.function:
    - name: test.ping
    - tgt: web1
    - require: [wait]
END
jid=$(pepper --client=runner_async state.orchestrate mods=slow | jq -r '.return[0].jid')
eventually grep saltgate.service /tmp/begun
pid=$(unit MainPID)
systemctl restart saltgate
unit_is_not MainPID "$pid"
touch /tmp/go
both_steps_passed() {
    salt-run --out=json jobs.print_job "$jid" | jq --exit-status '[.. | select(.__id__? and .result)] | length == 2'
}
eventually both_steps_passed

check "an upgrade restarts it and keeps logins"
dpkg-deb --raw-extract /dist/saltgate_*.deb /tmp/newer
sed -i 's/^Version: .*/&+1/' /tmp/newer/DEBIAN/control
dpkg-deb -Znone --build /tmp/newer /tmp/newer.deb >/dev/null
pid=$(unit MainPID)
apt install /tmp/newer.deb
unit_is ActiveState active
unit_is_not MainPID "$pid"
is_logged_in
all_ways_work

check "the way back to salt-api leaves no worker behind"
systemctl disable --quiet --now saltgate
unit_is Result success
eventually fails grep . /sys/fs/cgroup/system.slice/saltgate.service/cgroup.procs
systemctl enable --quiet --now salt-api
eventually minion_answers
port_is_with salt-api
systemctl disable --quiet --now salt-api
systemctl enable --quiet --now saltgate

check "it runs as salt on the state that it wrote as root; passwords need the shadow group"
gpasswd --delete salt shadow >/dev/null
mkdir /etc/systemd/system/saltgate.service.d
for line in User=salt SupplementaryGroups=shadow; do
    printf '[Service]\n%s\n' $line >>/etc/systemd/system/saltgate.service.d/override.conf
    systemctl daemon-reload
    systemctl restart saltgate
    ps -o user= "$(unit MainPID)" | contains '^salt$'
    is_logged_in
    [[ $line != User=salt ]] || fails log_in 2>/dev/null
done
all_ways_work
pepper --client=wheel key.delete match=web1 >/dev/null
test ! -e /etc/salt/pki/master/minions/web1
systemctl restart salt-minion
accept_minion
systemctl revert --quiet saltgate
gpasswd --add salt shadow >/dev/null

check "removing stops it; neither that nor a purge loses the state"
cp -r /usr/share/doc/saltgate/packaging/salt/saltgate /srv/salt
for action in remove purge; do
    apt $action saltgate
    fails pgrep --exact saltgate
    test -s /var/lib/saltgate/saltgate.db
done
find /etc/systemd -name 'saltgate*' | fails grep .

# changes PILLAR: applies the Salt state, and prints how many steps changed something.
changes() {
    salt --out=json --timeout 120 web1 state.apply saltgate pillar="{saltgate: $1}" >/tmp/applied ||
        { cat /tmp/applied >&2 && return 1; }
    jq '[.web1[] | select(.changes != {})] | length' /tmp/applied
}

check "the Salt state installs it beside salt-api, and then changes nothing"
cp /dist/saltgate_*.deb /srv/salt/saltgate/saltgate.deb
systemctl enable --quiet --now salt-api
changes '{listen: "127.0.0.1:8001"}' | contains '^[1-9]'
changes '{listen: "127.0.0.1:8001"}' | contains '^0$'
port_is_with salt-api
port_is_with saltgate 8001

check "the Salt state upgrades it and hands it the port, and then changes nothing"
cp /tmp/newer.deb /srv/salt/saltgate/saltgate.deb
changes '{}' | contains '^[1-9]'
changes '{}' | contains '^0$'
dpkg-query --show saltgate | contains '+1$'
port_is_with saltgate
unit_is UnitFileState enabled
systemctl show --property UnitFileState salt-api | contains disabled
is_logged_in
all_ways_work

check "the Salt state applies a setting without a restart"
pid=$(unit MainPID)
fails curl --silent --fail $url/metrics
changes '{settings: {metrics_access: anyone}}' | contains '^2$'
eventually curl --fail $url/metrics
unit_is MainPID "$pid"
