# shellcheck shell=bash
# Runs inside the combined image.
# shellcheck source=tests/packages/common.sh
source /checks/common.sh

check "the image holds no key and no password"
test ! -e /etc/salt/pki
test -z "$(awk -F: '$2 ~ /^\$/' /etc/shadow)"

check "pepper accepts a minion and reaches it"
SALTGATE_ADMIN_PASSWORD=$password entrypoint master-and-gateway &>/tmp/log &
both=$!
eventually curl --fail "$SALTGATE_HEALTH_URL"
start_minion
accept_minion

check "200 runner calls leave no zombie"
token=$(log_in)
for _ in {1..100}; do
    runner "$token" jobs.list_jobs
    runner "$token" pillar.show_pillar
done >/tmp/ways
sort /tmp/ways | uniq -c | xargs | contains '^100 native 100 worker$'
fails pgrep --list-full --runstates Z

check "it stops cleanly"
kill $both
wait $both
