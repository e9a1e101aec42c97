"""SIGHUP, and a renewed certificate."""

import ssl

from lab import Api, wait_until
from lab.servers import make_certificate


def rules(labops):
    return {"external_auth": {"pam": {"labops": labops}}}


def test_new_rules_reach_open_connections_and_streams(new_gateway, admin, subscribe, mark):
    gateway = new_gateway(rules(["test.echo"])).start()
    client = gateway.login("labops")
    stream, connection = subscribe(client), client.connect()

    def keys_on_the_same_connection():
        connection.request("GET", "/keys", headers={"X-Auth-Token": client.token})
        with connection.getresponse() as answer:
            answer.read()
            return answer.status, connection.sock.getsockname()

    status, address = keys_on_the_same_connection()
    assert status == 401
    stream.until(f"salt/job/{admin.local_async('web1', 'test.echo', 'a').result['jid']}/ret/web1")
    gateway.configure(rules(["test.ping", "@wheel"]))
    assert keys_on_the_same_connection() == (401, address)
    assert gateway.reload()
    assert keys_on_the_same_connection() == (200, address)
    admin.local("web1", "test.echo", mark)
    stream.until(f"salt/job/{admin.local_async('web1', 'test.ping').result['jid']}/ret/web1")
    assert mark not in str(stream.seen)

    gateway.configure({"external_auth": {"file": {}}})
    assert gateway.reload()
    stream.until_end()


def test_a_call_in_flight_outlasts_new_settings(
    lab, new_gateway, mark, release_file, in_background
):
    gateway = new_gateway().start()
    admin = gateway.login()
    held = in_background(admin.local, "web1", "lab.hold", mark, str(release_file))
    wait_until(lambda: lab.minions["web1"].has_mark(mark), "the job to start")
    listener = {"webhook_url": "/other", "port": lab.reserve_port()}
    blacklist = {"modules": ["test.echo"]}
    gateway.configure(
        {
            "rest_cherrypy": listener,
            "nodegroups": {"new": "db1"},
            "publisher_acl_blacklist": blacklist,
        }
    )
    assert gateway.reload()
    assert "`rest_cherrypy.port` has changed, but needs a restart" in gateway.log()
    assert admin.post("/other", {}).status == 200
    assert admin.local("new", "test.ping", tgt_type="nodegroup").result == {"db1": True}
    assert admin.local("db1", "test.echo", "a").status == 401
    release_file.touch()
    assert held.result().result == {"web1": mark}


def test_a_broken_config_is_refused_whole(new_gateway):
    gateway = new_gateway(tls=True).start()
    api, file = Api(gateway.login()), gateway.config_dir / "master"
    sound = file.read_text()
    for broken, cause in (
        ({"saltgate": {"audit_raeds": False}}, "did you mean `audit_reads`"),
        ({"rest_cherrypy": {"ssl_key": file}}, "holds no unencrypted PEM private key"),
    ):
        file.write_text(sound)
        gateway.configure({**rules([]), **broken})
        assert not gateway.reload()
        assert cause in gateway.log()
        assert api.get("/session")["full_rights"]
    file.write_text("a: [")
    assert not gateway.reload()
    assert len(api.items("/audit", action="reload", verdict="refused")) == 3


def test_a_reload_warns_of_a_rule_that_grants_nothing(new_gateway):
    gateway = new_gateway().start()
    assert "grants nothing" not in gateway.log()
    gateway.configure(rules(["*"]))
    assert gateway.reload()
    assert "grants nothing: `*` is not a regular expression" in gateway.log()


def test_a_renewed_certificate_is_picked_up_unaided(lab, new_gateway, mark):
    gateway = new_gateway(tls=True).start()
    admin, folder = gateway.login(), lab.folder / mark
    folder.mkdir()
    certificate, key = make_certificate(folder, gateway.address)
    renewed = certificate.read_text()
    with admin.events() as stream:
        certificate.replace(gateway.config_dir / certificate.name)
        wait_until(lambda: "keeping the old certificate" in gateway.log(), "half a renewal")
        jid = admin.local_async("web1", "test.ping").result["jid"]
        key.replace(gateway.config_dir / key.name)
        address = (gateway.address, gateway.port)
        wait_until(lambda: ssl.get_server_certificate(address) == renewed, "the new certificate")
        stream.until(f"salt/job/{jid}/ret/web1")
