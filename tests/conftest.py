"""Fixtures for the black-box tests. docs/testing.md says which one to take."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from lab import DEFAULT_RELEASE, RELEASES, Api, Gateway, Lab, wait_until
from lab.browser import Console, chromium, launch
from lab.leaks import leaks_in, records
from lab.shortcuts import take_shortcuts

OPEN_LABS = pytest.StashKey[list]()
#: The longest of the files that use the shared lab.
LONG_FILES = {
    "test_like_salt_api",
    "test_runner_jobs",
    "test_ssh",
    "test_faults",
    "test_queued_runs",
}


def pytest_addoption(parser):
    parser.addoption(
        "--all-releases", action="store_true", help="run every test on every release of Salt"
    )
    parser.addoption("--release", choices=RELEASES, help="run every test on this release alone")


def pytest_configure(config):
    config.stash[OPEN_LABS] = []


def pytest_generate_tests(metafunc):
    if "release" not in metafunc.fixturenames:
        return
    if only := metafunc.definition.get_closest_marker("only_on"):
        releases = only.args
    elif chosen := metafunc.config.getoption("release"):
        releases = [chosen]
    elif metafunc.config.getoption("all_releases") or metafunc.definition.get_closest_marker(
        "smoke"
    ):
        releases = RELEASES
    else:
        releases = [DEFAULT_RELEASE]
    metafunc.parametrize("release", releases, indirect=True, scope="session")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Groups and orders the tests so that as few labs as possible are started.

    One process runs a whole group. Releases come one after another. The long groups go first, which
    are the smoke tests, those with other labs than the shared one, and `LONG_FILES`, so that the
    processes end together.
    """
    smoke_only = not (config.getoption("release") or config.getoption("all_releases"))
    turns, groups = {}, {}
    for position, item in enumerate(items):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        release = parameters.get("release", DEFAULT_RELEASE)
        if smoke_only and release != DEFAULT_RELEASE and not item.get_closest_marker("only_on"):
            group = release
        elif "spare_lab" in item.fixturenames:
            group = f"{release}-spare"
        elif "rough_lab" in item.fixturenames:
            group = f"{release}-rough"
        else:
            group = f"{release}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
        is_in_shared_lab = "lab" in item.fixturenames and not hasattr(item.module, "lab")
        is_short = is_in_shared_lab and item.path.stem not in LONG_FILES
        place = groups.setdefault(group, (is_in_shared_lab, is_short, position))
        turns[item] = release == DEFAULT_RELEASE, release, place, position
    result = yield
    items.sort(key=turns.get)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    item.log_sizes = {daemon: daemon.log_file.stat().st_size for daemon in _daemons(item)}
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows with a failure what the daemons logged during that test."""
    report = yield
    for daemon in _daemons(item) if report.failed else ():
        if written := daemon.log_file.read_bytes()[item.log_sizes.get(daemon, 0) :]:
            report.sections.append(
                (f"log of {daemon.name}", written[-3000:].decode(errors="replace"))
            )
    return report


def _daemons(item):
    labs = item.config.stash[OPEN_LABS]
    return [daemon for lab in labs for daemon in lab.daemons if daemon.log_file.exists()]


@pytest.fixture(scope="session")
def release(request):
    return request.param


class WatchedLab(Lab):
    """Fails at its end if a secret is in a gateway's log, events, audit trail or metrics."""

    def __exit__(self, *_):
        try:
            gateways = [daemon for daemon in self.daemons if isinstance(daemon, Gateway)]
            texts = (
                [self._gateway.login().get("/metrics").body.decode()]
                if self._serves_labadmin()
                else []
            )
            for gateway in gateways:
                gateway.kill()
                if gateway.log_file.exists():
                    texts.append(gateway.log_file.read_text(errors="replace"))
            stored = list(records(self.folder))
            leaks = [leak for text in (*texts, *stored) for leak in leaks_in(text)]
        finally:
            self.close()
        assert leaks == []
        assert stored or not any(" login " in text for text in texts), "no record was searched"

    def _serves_labadmin(self):
        gateway = self._gateway
        return (
            gateway and gateway.is_running and gateway.anonymous.try_login("labadmin").status == 200
        )


@pytest.fixture(scope="session")
def make_lab(release, pytestconfig):
    """`Lab` for the release under test, with its daemons' logs shown on a failure."""

    def make(release=release, **options):
        lab = WatchedLab(release, **options)
        take_shortcuts(lab)
        pytestconfig.stash[OPEN_LABS].append(lab)
        return lab

    yield make
    pytestconfig.stash[OPEN_LABS].clear()


@pytest.fixture(scope="session")
def lab(make_lab):
    """The lab that tests share. Leave it as you found it."""
    # A rotation would come up to a minute after a deleted key, in the middle of some other test.
    settings = {"rotate_aes_key": False}
    minions = ("web1", "web2", "db1")
    with make_lab(minions=minions, master_settings=settings, master_is_pid1=True) as lab:
        yield lab


@pytest.fixture(scope="session")
def spare_lab(make_lab):
    """A lab for tests that disturb the master. Leave it running, with its minion answering."""
    settings = {"loop_interval": 1}
    # With the default of 0, a 3007 minion that once lost its master forks a check every second.
    of_minion = {"master_alive_interval": 3600}
    # Salt's defaults, since here a return may have to wait for the master.
    of_minion |= {"return_retry_tries": 3, "return_retry_timer": 5}
    options = {"master_settings": settings, "minion_settings": of_minion}
    with make_lab(minions=("web1",), master_is_pid1=True, **options) as lab:
        yield lab


@pytest.fixture(scope="session")
def rough_lab(make_lab):
    """A lab for tests that disturb minions or the job cache. Leave its minions answering."""
    minions = ("db1", "db2", "web1", "web2")
    lab = make_lab(minions=minions, master_settings={"rotate_aes_key": False})
    lab.minions["db2"].configure({"state_queue": True})
    with lab:
        yield lab


@pytest.fixture(scope="module", autouse=True)
def short_job_caches(pytestconfig):
    """Each new gateway copies the job cache into its history, so earlier files' jobs must go."""
    for lab in pytestconfig.stash[OPEN_LABS]:
        lab.master.expire_jobs(seconds=2)


@pytest.fixture(scope="session")
def gateway(lab):
    return lab.gateway()


@pytest.fixture(scope="session")
def salt_api(lab):
    return lab.salt_api()


@pytest.fixture(scope="session")
def admin(gateway):
    """A client with full rights."""
    return gateway.login("labadmin")


@pytest.fixture(scope="session")
def web(gateway):
    """A client limited to `test.*` on `web*`."""
    return gateway.login("labweb")


@pytest.fixture(scope="session")
def api(admin):
    """`/api/v1`, with full rights."""
    return Api(admin)


@pytest.fixture(scope="session")
def web_api(web):
    """`/api/v1`, limited to `test.*` on `web*`."""
    return Api(web)


@pytest.fixture
def new_gateway(lab):
    """`lab.new_gateway`, for gateways that end with the test."""
    with ExitStack() as gateways:
        yield lambda changes=None, **options: gateways.enter_context(
            lab.new_gateway(changes, **options)
        )


@pytest.fixture
def login_with(new_gateway):
    """Logs a user in at a gateway of their own, whose `external_auth` gives them these rules."""

    def login(rules, **changes):
        gateway = new_gateway({"external_auth": {"pam": {"labops": rules}}, **changes})
        return gateway.start().login("labops")

    return login


@pytest.fixture
def mark():
    """A word that no other test uses, for `lab.mark` and for names."""
    return f"mark{uuid.uuid4().hex[:12]}"


@pytest.fixture
def release_file(lab, mark):
    """The path that `lab.hold` waits for. It is made at the end of the test, if not before."""
    path = lab.folder / f"release-{mark}"
    yield path
    path.touch()


@pytest.fixture
def minions_that_ran(lab, admin):
    """Those that have left a mark, once all that was published before has had its turn."""

    def find(mark):
        def is_over():
            return mark not in str(admin.local("*", "saltutil.running").result)

        wait_until(is_over, f"the jobs with {mark} to end")
        return {name for name, minion in lab.minions.items() if minion.has_mark(mark)}

    return find


@pytest.fixture
def pending_key(lab, mark):
    """The id of a key that waits to be accepted. All keys whose id starts so go with the test."""
    lab.master.offer_key(mark)
    yield mark
    for path in lab.master.pki_dir.glob(f"minions*/{mark}*"):
        path.unlink()


@pytest.fixture(params=["sse", "websocket"])
def subscribe(request):
    """Opens a client's event stream. A test that takes this runs once for each kind of stream."""
    with ExitStack() as streams:

        def open_stream(client):
            if request.param == "sse":
                return streams.enter_context(client.events())
            return streams.enter_context(client.websocket()).subscribe()

        yield open_stream


@pytest.fixture(params=["sse", "websocket"])
def follow(request):
    """As `subscribe`, for `/api/v1/events`: `follow(api, after=id, tag=[globs], jid=jid)`."""
    with ExitStack() as streams:
        yield lambda api, **query: streams.enter_context(getattr(api, request.param)(**query))


@pytest.fixture
def in_background():
    """Calls a function in a thread, and gives the `Future` of its result."""
    threads = ThreadPoolExecutor(max_workers=32)
    yield threads.submit
    threads.shutdown(wait=False)


@pytest.fixture
def write_sls(lab, mark):
    """Writes a state file that goes with the test, and gives its name."""

    def write(name, **states):
        (lab.file_root / f"{mark}{name}.sls").write_text(json.dumps(states))
        return f"{mark}{name}"

    yield write
    for path in lab.file_root.glob(f"{mark}*.sls"):
        path.unlink()


@pytest.fixture(scope="module")
def browser():
    with chromium(prefer_shell=True) as browser:
        yield browser


@pytest.fixture
def open_console(browser):
    """Each tab fails its test if a script throws, breaks the policy or asks another host."""
    consoles, whole_browsers = [], []

    def open_at(gateway, prefix="", *, with_page_cache=False):
        if with_page_cache:
            whole_browsers.append(launch(browser.browser_type))
        chosen = whole_browsers[-1] if with_page_cache else browser
        consoles.append(Console.open(chosen, gateway.url + prefix))
        return consoles[-1]

    yield open_at
    for console in consoles:
        console.close()
    for whole in whole_browsers:
        whole.close()
    assert [fault for console in consoles for fault in console.faults] == []
