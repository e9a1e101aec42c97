# shellcheck shell=bash
# Runs inside the combined image.
# shellcheck source=tests/packages/common.sh
source /checks/common.sh

test ! -e /etc/salt/pki
test -z "$(awk -F: '$2 ~ /^\$/' /etc/shadow)"

entrypoint master-and-gateway &>/tmp/log &
both=$!
eventually curl --fail "$SALTGATE_HEALTH_URL"
start_minion
eventually test -e /etc/salt/pki/master/minions_pre/web1
pepper --client=wheel key.accept match=web1 | grep web1
eventually minion_answers

token=$(curl -sS $url/login -d username=admin -d "password=$SALTGATE_ADMIN_PASSWORD" -d eauth=pam \
    -o /dev/null -w '%header{x-auth-token}')
for _ in {1..100}; do
    for function in jobs.list_jobs pillar.show_pillar; do
        curl -sS --fail $url -H "X-Auth-Token: $token" -d client=runner -d fun=$function \
            -o /dev/null -w '%header{x-saltgate-served-by}\n'
    done
done | sort | uniq -c | tee /tmp/ways
test "$(xargs </tmp/ways)" = "100 native 100 worker"
zombies=$(pgrep --count --runstates Z || true)
echo "zombies: $zombies"
test "$zombies" = 0

kill $both
wait $both
