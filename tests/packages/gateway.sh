# shellcheck shell=bash
# Runs in a master's container. The gateway's image runs beside it.
# shellcheck source=tests/packages/common.sh
source /checks/common.sh

check "the gateway is ready once the master is, though it and its account are elsewhere"
eventually curl --fail $url/healthz
fails curl --silent --fail "$SALTGATE_HEALTH_URL"
salt-master &>/tmp/log &
eventually curl --fail "$SALTGATE_HEALTH_URL"
fails pgrep --exact saltgate
fails getent passwd admin

check "pepper accepts a minion and reaches it"
start_minion
accept_minion

check "it sees the master's jobs and connections"
token=$(log_in)
runner "$token" jobs.list_jobs | contains native
contains test.ping </tmp/answer
salt-run manage.present | contains web1
runner "$token" manage.present | contains native
contains web1 </tmp/answer

check "the master serves a runner that needs Python"
runner "$token" salt.cmd -d arg=test.version | contains master
contains "\"$(salt-master --version | cut -d' ' -f2)\"" </tmp/answer
