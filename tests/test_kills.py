"""`kill -9` under load: what was acknowledged is there afterwards, and nothing ran twice."""

import http.client
import itertools
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from lab import Api, Problem, results, wait_until

KILLS = 50


class Load:
    """Starts jobs, and makes and revokes API keys, until the gateway is gone."""

    def __init__(self, api):
        self.api = api
        self.answers = threading.Semaphore(0)
        #: The jid for each mark that was sent, or None if no answer came.
        self.jobs = {}
        self.keys, self.revoked = set(), set()

    def start_job(self, name):
        return self.api.start("web1", "lab.mark", name, key=name)["jid"]

    def one_job(self, name):
        self.jobs[name] = None
        self.jobs[name] = self.start_job(name)

    def two_keys(self, name):
        self.keys.add(self.api.post("/api-keys", {"name": f"{name}-kept"})["id"])
        doomed = self.api.post("/api-keys", {"name": name})
        self.api.delete(f"/api-keys/{doomed['id']}")
        self.revoked.add(doomed["token"])

    def repeat(self, step, prefix):
        with suppress(OSError, http.client.HTTPException):
            for number in itertools.count():
                step(f"{prefix}-{number}")
                self.answers.release()


def test_fifty_kills_at_seeded_moments(spare_lab, in_background, mark):
    moments, minion = random.Random(1), spare_lab.minions["web1"]
    with spare_lab.new_gateway() as gateway:
        api = Api(gateway.start().login())
        load = Load(api)
        for kill in range(KILLS):
            load.answers = threading.Semaphore(0)
            steps = (load.one_job, load.two_keys)
            clients = [in_background(load.repeat, step, f"{mark}-{kill}") for step in steps]
            for _ in range(moments.randint(1, 3)):
                assert load.answers.acquire(timeout=60)
            time.sleep(moments.uniform(0, 0.03))
            gateway.kill()
            for client in clients:
                client.result()
            gateway.start()

        acknowledged = {name: jid for name, jid in load.jobs.items() if jid}
        assert acknowledged
        assert load.revoked

        def send_again(name):
            try:
                return load.start_job(name)
            except Problem as problem:
                # It was cut off after it had taken its key, and may have run.
                assert (problem.status, load.jobs[name]) == (409, None)  # noqa: PT017
                return None

        with ThreadPoolExecutor(2 * KILLS) as threads:
            again = dict(zip(load.jobs, threads.map(send_again, load.jobs), strict=True))
        assert acknowledged.items() <= again.items()
        for name, jid in again.items():
            if jid:
                assert results(api.finished(jid), "return") == {"web1": name}
        assert set(acknowledged.values()) <= {record["jid"] for record in api.items("/audit")}
        assert load.keys <= {key["id"] for key in api.items("/api-keys")}
        for key in load.revoked:
            assert api.client.using(key).get("/api/v1/jobs").status == 401

        wait_until(lambda: not api.client.local("web1", "saltutil.running").result["web1"], "quiet")
        for name, jid in again.items():
            assert minion.runs(name) in ((1,) if jid else (0, 1)), name
    for jid, job in spare_lab.master.cached_jobs().items():
        if mark in str(job):
            shutil.rmtree(spare_lab.master.job_folder(jid))
