# shellcheck shell=bash
# Makes a master's host of a fresh root, laid out as by Salt's own packages, and adds pepper.
set -euo pipefail

export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -y -qq --no-install-recommends systemd systemd-sysv dbus man-db \
    python3-venv openssl ca-certificates curl jq iproute2 procps
python3 -m venv /opt/saltstack/salt
/opt/saltstack/salt/bin/pip install --quiet --no-cache-dir --requirement /requirements/salt-3007.txt
python3 -m venv /opt/pepper
/opt/pepper/bin/pip install --quiet --no-cache-dir salt-pepper==0.7.6
ln -s /opt/saltstack/salt/bin/salt{,-api,-call,-key,-master,-minion,-run} /opt/pepper/bin/pepper /usr/bin
echo salt >/etc/hostname
echo '127.0.0.1 localhost salt' >/etc/hosts

# Without the group, salt-api refuses every password.
useradd --system --home-dir /opt/saltstack/salt --shell /usr/sbin/nologin --groups shadow salt
mkdir -p /etc/salt/{master,minion}.d /srv/salt
install -d -o salt -g salt /etc/salt/pki/master /var/cache/salt/master /var/log/salt
echo 'user: salt' >/etc/salt/master
printf 'id: web1\nacceptance_wait_time: 1\n' >/etc/salt/minion

for daemon in master minion api; do
    cat >/usr/lib/systemd/system/salt-$daemon.service <<END
[Unit]
Description=The Salt $daemon
After=network.target

[Service]
Type=notify
NotifyAccess=all
ExecStart=/usr/bin/salt-$daemon
$(case $daemon in minion) echo KillMode=process ;; api) echo TimeoutStopSec=3 ;; esac)

[Install]
WantedBy=multi-user.target
END
done
