# shellcheck shell=bash
# Runs inside the combined image, after image.sh. No systemd runs there.
# shellcheck source=tests/packages/common.sh
source /checks/common.sh

entrypoint true
(cd /dist && sha256sum --check SHA256SUMS)
mkdir -p /srv/salt
cp -r /usr/share/doc/saltgate/packaging/salt/saltgate /srv/salt
cp /dist/*.deb /srv/salt/saltgate/saltgate.deb
dpkg --purge saltgate
test -s /var/lib/saltgate/saltgate.db

# As Salt's own packages leave it.
useradd --system salt
echo 'user: salt' >>/etc/salt/master
chown -R salt: /etc/salt/pki/master /var/{cache,log,run}/salt
salt-master &>/tmp/log &
start_minion
eventually salt --timeout 2 web1 test.ping

apply() {
    salt-call --local --retcode-passthrough --out=highstate --state-output=terse state.sls_id saltgate-check saltgate \
        pillar='{saltgate: {listen: "127.0.0.1:8000", settings: {log_format: json}}}'
}
apply
apply | (! grep -i changed)
test ! -e /etc/systemd/system/multi-user.target.wants/saltgate.service
test -z "$(systemd-analyze verify /usr/lib/systemd/system/saltgate.service 2>&1 | tee /dev/stderr)"
systemd-analyze security --offline=true /usr/lib/systemd/system/saltgate.service | tail -n 1
man saltgate | grep -- --listen >/dev/null

# With the unit's command line and capabilities.
capabilities=$(sed -n 's/^CapabilityBoundingSet=//p' /usr/lib/systemd/system/saltgate.service | xargs |
    sed 's/ *CAP_/,+/g' | tr '[:upper:]' '[:lower:]')
# shellcheck disable=SC1091
source /etc/default/saltgate
# shellcheck disable=SC2086
setpriv --no-new-privs --bounding-set="-all$capabilities" /usr/bin/saltgate $SALTGATE_OPTIONS &>>/tmp/log &
eventually curl --fail $url/readyz
minion_answers
pepper --client=runner salt.cmd cmd.run whoami | grep '"salt"'
grep '"message":"login"' /tmp/log >/dev/null
curl -sS --fail $url/ui $url/api/v1/docs >/dev/null
