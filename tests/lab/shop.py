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
OLD_SETTINGS = "listen = 443\nworkers = 4\n"
MISSING_CERTIFICATE = "Specified path /srv/shop/tls.pem does not exist"


def give_own_srv(minion: Minion) -> Minion:
    """From its next start, the minion's `/srv` is a folder of its own, as on a host of its own."""
    (minion.root / "srv/shop").mkdir(parents=True)
    mount = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /srv && exec "$@"']
    minion.command = [*mount, minion.root / "srv", *minion.command]
    return minion


def stock_shop(lab: Lab, without_certificate: Iterable[str]) -> None:
    """Puts every minion back to before `state.apply shop`."""
    (lab.file_root / "shop.sls").write_text(STATES)
    for minion in lab.minions.values():
        (minion.root / "srv/shop/shop.conf").write_text(OLD_SETTINGS)
        (minion.root / "srv/shop/tls.pem").touch()
    for name in without_certificate:
        (lab.minions[name].root / "srv/shop/tls.pem").unlink()
