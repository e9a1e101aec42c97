# shellcheck shell=bash
# Runs under systemd, with the binaries from `cargo install` and nothing else of saltgate.
# shellcheck source=tests/packages/common.sh
source /checks/common.sh

check "it serves pepper from salt-api's own unit"
add_admin
sed -i 's|/usr/bin/salt-api|/usr/local/bin/saltgate|' /usr/lib/systemd/system/salt-api.service
systemctl daemon-reload
systemctl start salt-master salt-minion salt-api
eventually curl --fail $url/readyz
accept_minion

check "saltctl runs a job"
saltctl_works

# serves_with_assets PATH: the page names a script and a style sheet, and each that it names is served.
serves_with_assets() {
    local page asset
    page=$(curl -sS --fail --location "$url$1" -o /tmp/page -w '%{url_effective}')
    grep -oP '(src|href)="\K[^"]+\.(js|css)(?=")' /tmp/page >/tmp/assets
    contains '\.js$' </tmp/assets
    contains '\.css$' </tmp/assets
    while read -r asset; do
        if [[ $asset = /* ]]; then asset=$url$asset; else asset=${page%/*}/$asset; fi
        curl -sS --fail "$asset" -o /dev/null -w '%{content_type} %{size_download}' |
            contains '^text/\(javascript\|css\).* [1-9][0-9]*$'
    done </tmp/assets
}

check "it serves the console"
serves_with_assets /ui

check "it serves the API's docs"
serves_with_assets /api/v1/docs
curl -sS --fail $url/api/v1/openapi.json | jq --exit-status '.paths | length > 0' >/dev/null
