"""What a flood of wrong passwords costs everybody else."""

import ctypes
import re
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from bench.report import Report, rounded, spread
from bench.timing import Call, client_of, listing_keys, own_gateway, require, wait_until_idle
from lab import PASSWORD, Lab

WRONG_PASSWORDS = 200
PAUSE = 0.2
#: yescrypt at the cost that Debian gives it.
HASH_SETTING = b"$y$j9T$saltgate.bench.."


def use_debians_hash(lab: Lab) -> None:
    """The lab's own is made to be quick."""
    crypt = ctypes.CDLL("libcrypt.so.1").crypt
    crypt.restype = ctypes.c_char_p
    hashed = crypt(PASSWORD.encode(), HASH_SETTING).decode()
    require(hashed.startswith("$y$"), "this host's libcrypt has no yescrypt")
    shadow = lab.folder / "etc/shadow"
    shadow.write_text(re.sub(r"(?m)^labadmin:[^:]*", f"labadmin:{hashed}", shadow.read_text()))


def measure(lab: Lab, report: Report, rounds: int) -> None:
    login = Call(
        "a good login from another address",
        lambda client: client.using(None).try_login("labadmin"),
        lambda session: session["user"] == "labadmin",
    )
    calls = (replace(listing_keys(lab.minions), name="a call with a token"), login)
    with own_gateway(lab, {"auth.pam.service": "lab-slow"}) as gateway:
        client = client_of(gateway.start())
        guesser = replace(gateway.anonymous, source="127.0.0.9", seconds=120)

        def one_round() -> list[float]:
            time.sleep(PAUSE)
            return [call.time(client) for call in calls]

        wait_until_idle(lab)
        before = [one_round() for _ in range(rounds)]
        with ThreadPoolExecutor(WRONG_PASSWORDS) as pool:
            guesses = [
                pool.submit(guesser.try_login, "labadmin", f"guess {number}")
                for number in range(WRONG_PASSWORDS)
            ]
            during = [one_round()]
            while not all(guess.done() for guess in guesses):
                during.append(one_round())
    statuses = Counter(guess.result().status for guess in guesses)
    require(statuses.keys() == {401, 429}, f"the wrong passwords got {statuses}")
    for index, call in enumerate(calls):
        calm, loaded = ([times[index] for times in phase] for phase in (before, during))
        report.add(
            f"During {WRONG_PASSWORDS} wrong passwords: {call.name}",
            f"{spread(loaded, 'ms')}, at worst {rounded(max(loaded))}; "
            f"{rounded(statistics.median(calm))} ms before",
            "",
            True,
        )
