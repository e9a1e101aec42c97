"""What Salt carries and JSON cannot still becomes valid JSON, and cuts no stream."""

import pytest

from lab import wait_until

AS_JSON = {
    "bytes": "a\ufffd\ufffdb",
    "timestamp": "2026-01-02T03:04:05.678901",
    "nan": None,
    "infinities": [None, None],
    "number_keys": {"1": "one"},
}


@pytest.mark.smoke
def test_in_a_return_and_in_the_job_cache(admin):
    result = admin.local("web1", "lab.beyond_json", full_return=True).result["web1"]
    assert result["ret"] == AS_JSON
    cached = wait_until(lambda: admin.get(f"/jobs/{result['jid']}").result, "the cached return")
    assert cached == {"web1": AS_JSON}


def test_on_a_stream_that_goes_on_afterwards(admin, subscribe):
    stream = subscribe(admin)
    for function, value in (("lab.beyond_json", AS_JSON), ("test.ping", True)):
        jid = admin.local_async("web1", function).result["jid"]
        assert stream.until(f"salt/job/{jid}/ret/web1")["data"]["return"] == value


def test_numbers_keep_their_size_and_precision(admin):
    numbers = [2**63 - 1, -(2**63), 0.1, 1.0, 1e-300, 123456789.12345679]
    (echoed,) = admin.local("web1", "test.arg", numbers).result["web1"]["args"]
    assert list(map(repr, echoed)) == list(map(repr, numbers))


def test_a_large_return_arrives_whole(admin):
    text = "0123456789" * 10_000
    assert admin.local("web1", "test.echo", f"x{text}").result == {"web1": f"x{text}"}
