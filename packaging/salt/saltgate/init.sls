# Installs and configures saltgate on a master's host. pillar.example shows what it reads.
{%- set saltgate = salt["pillar.get"]("saltgate", {}) %}
{%- set package = "/var/cache/saltgate/saltgate.deb" %}
{%- set listen = saltgate.get("listen") %}

saltgate-download:
  file.managed:
    - name: {{ package }}
    - source: {{ saltgate.get("package", "salt://saltgate/saltgate.deb") | json }}
    - source_hash: {{ saltgate.get("package_hash", "") | json }}
    - makedirs: true

# With `sources`, pkg.installed would not notice a newer file.
saltgate-package:
  cmd.run:
    - name: apt-get install --yes --allow-downgrades {{ package }}
    - env:
        DEBIAN_FRONTEND: noninteractive
    - unless: >-
        test "$(dpkg-query --show --showformat='${Status} ${Version}' saltgate)" =
        "install ok installed $(dpkg-deb --field {{ package }} Version)"
    - require:
        - file: saltgate-download

# The master reads this file too, so its account must be able to.
saltgate-settings:
  file.serialize:
    - name: /etc/salt/master.d/saltgate.conf
    - dataset: {{ {"saltgate": saltgate.get("settings", {})} | json }}
    - serializer: yaml
    - user: {{ saltgate.get("master_user", "salt" if salt["user.info"]("salt") else "root") | json }}
    - mode: "0600"
    - makedirs: true
    - show_changes: false

saltgate-options:
  file.managed:
    - name: /etc/default/saltgate
    - contents: {{ ('SALTGATE_OPTIONS="' ~ ("--listen " ~ listen if listen else "") ~ '"') | json }}

{%- if not listen %}

saltgate-replaces-salt-api:
  service.dead:
    - name: salt-api
    - enable: false
    - require:
        - cmd: saltgate-check
    - require_in:
        - service: saltgate-service
{%- endif %}

# On every run, so that salt-api is never stopped for a gateway that cannot serve.
saltgate-check:
  cmd.run:
    - name: saltgate check >&2
    - stateful: true
    - require:
        - cmd: saltgate-package
        - file: saltgate-settings
        - file: saltgate-options

saltgate-service:
  service.running:
    - name: saltgate
    - enable: true
    - require:
        - cmd: saltgate-check
    - watch:
        - file: saltgate-options

saltgate-reload:
  cmd.run:
    - name: systemctl reload saltgate
    - onchanges:
        - file: saltgate-settings
    - require:
        - service: saltgate-service
