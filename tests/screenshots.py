"""What scripts/screenshots runs: real minions behind the console, and pictures of it."""

import sys
from pathlib import Path

from lab import Lab, LabError, crowd
from lab.browser import DESKTOP, PHONE, Console, Look, chromium
from lab.environment import REPOSITORY
from lab.oidc import Provider
from lab.settings import IMPATIENT
from lab.shop import give_own_srv
from lab.tour import Scene, tour

MINIONS = ("web1", "web2", "web3", "db1", "db2")
LOOKS: dict[str, Look] = {
    "light": ("light", DESKTOP),
    "dark": ("dark", DESKTOP),
    "phone": ("light", PHONE),
}
README = {"status-light", "job-light", "run-dark"}


def photograph(console: Console, scene: Scene, folder: Path, only: set[str] | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for view in tour(console, scene):
        for name, look in LOOKS.items():
            if only is None or f"{view}-{name}" in only:
                path = folder / f"{view}-{name}.png"
                with console.looking(look):
                    is_whole = only is None and not console.dialog.is_visible()
                    console.page.screenshot(path=path, animations="disabled", full_page=is_whole)
                print(path, flush=True)
        if only is not None:
            only = only - {f"{view}-{name}" for name in LOOKS}
            if not only:
                return


def main(folder: Path | None) -> None:
    lab = Lab(minions=MINIONS)
    for minion in lab.minions.values():
        give_own_srv(minion)
    with lab, chromium() as browser:
        lab.minions["db2"].stop()
        if folder:
            crowd.add_history(lab.master, crowd.add_minions(lab.master, 12), 600, hours=20)
        gateway = lab.new_gateway(IMPATIENT)
        # Only for its button: the provider is not started.
        providers = Provider(lab.sandbox, lab.reserve_port()).settings(gateway.url)
        gateway.configure({"saltgate": {"oidc": providers}})
        gateway.start()
        scene = Scene.stage(lab, gateway)
        console = Console.open(browser, gateway.url)
        photograph(console, scene, folder or REPOSITORY / "docs/images", None if folder else README)
        if console.faults:
            raise LabError("\n".join(console.faults))


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]) if sys.argv[1:] else None)
    except LabError as error:
        sys.exit(f"error: {error}")
