# shellcheck shell=bash
# Runs in a fresh Debian root, which it gives only git and curl.
# shellcheck source=tests/packages/common.sh
source /checks/common.sh

apt-get update -qq
apt-get install -y -qq --no-install-recommends git curl ca-certificates &>/tmp/log
# nspawn masks parts of /proc. A lab without root can mount its own only where a whole one is in sight.
mount -t proc -o X-mount.mkdir proc /run/proc

git clone --quiet /saltgate.git /saltgate
cd /saltgate
git checkout --quiet "$1"

check "scripts/demo comes up, calls its minions, and ends on Ctrl-C"
# Without job control, a background job ignores SIGINT.
set -m
scripts/demo &>/tmp/log &
until grep -qs 'Ctrl-C' /tmp/log; do
    kill -0 $!
    sleep 1
done
contains '"web1"' </tmp/log
kill -INT -- -$!
wait $!

check "scripts/test passes"
# shellcheck disable=SC2065
scripts/test &>/tmp/log
tail -n 1 /tmp/log
