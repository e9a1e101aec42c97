# shellcheck shell=bash
set -euo pipefail

apt-get update -qq
apt-get install -y -qq --no-install-recommends systemd man-db
python3 -m venv /opt/pepper
/opt/pepper/bin/pip install --quiet salt-pepper==0.7.6
