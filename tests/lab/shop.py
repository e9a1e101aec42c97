"""A real state for the console to show: it changes a file, and fails without a certificate."""

from collections.abc import Iterable

from lab.fleet import Lab
from lab.nodes import Minion

STATES = """
shop-folder:
  file.directory:
    - name: /srv/shop

shop-settings:
  file.managed:
    - name: /srv/shop/shop.conf
    - contents: |
        listen = 443
        workers = 8

shop-certificate:
  file.exists:
    - name: /srv/shop/tls.pem
"""
#: Its third state waits for the file `/srv/shop/migrated`.
UPGRADE = """
shop-backup:
  test.succeed_without_changes

shop-cache:
  test.succeed_with_changes

shop-migration:
  cmd.run:
    - name: until [ -e /srv/shop/migrated ]; do sleep 0.1; done
    - timeout: 120

shop-restart:
  test.succeed_without_changes
"""
RELEASE = """
upgrade-first:
  salt.state:
    - tgt: web1
    - sls: upgrade

deploy-all:
  salt.state:
    - tgt: web*
    - sls: shop

announce:
  salt.function:
    - name: test.ping
    - tgt: web1
    - require:
      - salt: deploy-all
"""
OLD_SETTINGS = "listen = 443\nworkers = 4\n"
MISSING_CERTIFICATE = "Specified path /srv/shop/tls.pem does not exist"


def give_own_srv(minion: Minion) -> Minion:
    """From its next start, the minion's `/srv` is a folder of its own, as on a host of its own."""
    (minion.root / "srv/shop").mkdir(parents=True)
    mount = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /srv && exec "$@"']
    minion.command = [*mount, minion.root / "srv", *minion.command]
    return minion


def stock_shop(lab: Lab, without_certificate: Iterable[str]) -> None:
    """Puts every minion back to before `shop`, `upgrade` and the orchestration `release`."""
    for name, text in {"shop": STATES, "upgrade": UPGRADE, "release": RELEASE}.items():
        (lab.file_root / f"{name}.sls").write_text(text)
    for minion in lab.minions.values():
        (minion.root / "srv/shop/migrated").unlink(missing_ok=True)
        (minion.root / "srv/shop/shop.conf").write_text(OLD_SETTINGS)
        (minion.root / "srv/shop/tls.pem").touch()
    for name in without_certificate:
        (lab.minions[name].root / "srv/shop/tls.pem").unlink()


def end_migration(lab: Lab, *names: str) -> None:
    """Lets `state.apply upgrade` go on, on these minions."""
    for name in names:
        (lab.minions[name].root / "srv/shop/migrated").touch()
