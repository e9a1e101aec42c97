"""Native key changes are Salt's: `salt-key` sees them, and the master acts on them."""

import pytest

from lab import wait_until

FOLDERS = ("minions", "minions_pre", "minions_rejected", "minions_denied")


def native(admin, function, **arguments):
    answer = admin.wheel(function, **arguments)
    assert answer.headers["X-Saltgate-Served-By"] == "native"
    assert answer.result["data"]["success"] is True, answer
    return answer.result["data"]["return"]


def folders_with(lab, minion):
    return [folder for folder in FOLDERS if (lab.master.pki_dir / folder / minion).exists()]


@pytest.mark.smoke
def test_salt_key_sees_our_changes(lab, admin, pending_key):
    accepted, rejected, deleted = (lab.master.offer_key(f"{pending_key}-{n}").name for n in "ard")
    assert native(admin, "key.accept", match=accepted) == {"minions": [accepted]}
    assert native(admin, "key.reject", match=rejected) == {"minions_rejected": [rejected]}
    assert native(admin, "key.delete", match=deleted) == {}
    assert lab.master.salt_key("--list-all") == {
        "minions": ["db1", accepted, "web1", "web2"],
        "minions_pre": [pending_key],
        "minions_rejected": [rejected],
        "minions_denied": [],
    }


def test_we_see_the_changes_of_salt_key(lab, admin, pending_key):
    assert native(admin, "key.name_match", match=pending_key) == {"minions_pre": [pending_key]}
    lab.master.salt_key("--yes", f"--accept={pending_key}")
    assert pending_key in native(admin, "key.list_all")["minions"]


@pytest.mark.smoke
def test_reads_answer_as_salts_own(admin, salt_api, pending_key):
    theirs = salt_api.login()
    for function, arguments in [
        ("key.list", {"match": "pre"}),
        ("key.print", {"match": "web*"}),
        ("key.finger", {"match": "*1"}),
        ("key.finger_master", {}),
        ("key.master_key_str", {}),
    ]:
        expected = theirs.wheel(function, **arguments).result["data"]["return"]
        assert native(admin, function, **arguments) == expected, function


@pytest.mark.smoke
def test_a_change_fires_salts_key_event(release, admin, pending_key):
    with admin.events() as stream:
        native(admin, "key.accept", match=pending_key)
        data = stream.until("salt/key")["data"]
    act = "accepted" if release == "3008" else "accept"
    assert (data["id"], data["act"], data["result"]) == (pending_key, act, True)


def test_a_rejected_key_is_accepted_only_when_asked_for(lab, admin, pending_key):
    native(admin, "key.reject", match=pending_key)
    native(admin, "key.accept", match=pending_key)
    assert folders_with(lab, pending_key) == ["minions_rejected"]
    native(admin, "key.accept", match=pending_key, include_rejected=True)
    assert folders_with(lab, pending_key) == ["minions"]


def test_the_dict_forms_move_and_delete_keys(lab, admin, pending_key):
    native(admin, "key.accept_dict", match={"minions_pre": [pending_key]})
    assert folders_with(lab, pending_key) == ["minions"]
    native(admin, "key.reject_dict", match={"minions": [pending_key]}, include_accepted=True)
    assert folders_with(lab, pending_key) == ["minions_rejected"]
    native(admin, "key.delete_dict", match={"minions_rejected": [pending_key]})
    assert folders_with(lab, pending_key) == []


def test_an_id_is_never_a_path(lab, admin, mark):
    outside = lab.master.pki_dir / mark
    outside.touch()
    for match in ({"minions": [f"../{mark}"]}, {"minions": [str(outside)]}, {".": [mark]}):
        assert (
            admin.wheel("key.delete_dict", match=match).headers["X-Saltgate-Served-By"] == "native"
        )
    native(admin, "key.delete", match=f"../{mark}")
    assert outside.exists()
    outside.unlink()


def test_a_generated_private_key_goes_to_the_caller_alone(lab, admin, pending_key):
    with admin.events() as stream:
        pair = native(admin, "key.gen_accept", id_=f"{pending_key}-new")
        jid = admin.local_async("web1", "test.ping").result["jid"]
        stream.until(f"salt/job/{jid}/ret/web1")
    secret = pair["priv"].splitlines()[2]
    assert secret not in str(stream.seen) + str(lab.master.cached_jobs())


@pytest.mark.smoke
def test_deleting_a_key_rotates_the_masters_aes_key(spare_lab, mark):
    admin, master = spare_lab.gateway().login(), spare_lab.master
    master.offer_key(mark, "minions")
    with admin.events() as stream:
        native(admin, "key.delete", match=mark)
        assert stream.until("key")["data"]["rotate_aes_key"] is True
    wait_until(lambda: not (master.cache_dir / ".dfn").exists(), "the master to take the request")
    assert admin.local("web1", "test.ping").result == {"web1": True}


def test_a_minion_signs_in_with_a_generated_key(spare_lab, mark):
    admin = spare_lab.gateway().login()
    pair = native(admin, "key.gen_accept", id_=mark)
    with spare_lab.add_minion(mark) as minion:
        keys = minion.config_dir / "pki/minion"
        keys.mkdir(parents=True)
        (keys / "minion.pem").write_text(pair["priv"])
        (keys / "minion.pub").write_text(pair["pub"])
        try:
            minion.start()
            spare_lab.wait_for_minions([mark])
            assert folders_with(spare_lab, mark) == ["minions"]
        finally:
            del spare_lab.minions[mark]
            for path in spare_lab.master.pki_dir.glob(f"minions*/{mark}"):
                path.unlink()
