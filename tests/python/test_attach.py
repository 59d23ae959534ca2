"""Who may attach an agent, who may use its devices, and what a bad one can do."""

import contextlib
import json
import socket
import struct
import threading
import time
import urllib.parse

import acceld
import pytest
from agents import ATTACH, BareAgent, link_for, metal_agent
from helpers import certify, eventually, run

TENANTS = """
    tenants:
      ann: {tokens: [<ann>]}
      bob: {tokens: [<bob>], admin: true}
      guest: {}
    anonymous: guest
"""


@pytest.fixture
def daemon(start):
    return start("--backends=dummy", ATTACH)


def as_tenant(daemon, name):
    (daemon.folder / name).write_text(name)
    return "--token_file", name


def names_in(daemon, *flags):
    return [each["name"] for each in json.loads(daemon.ctl(*flags, "--json", "devices"))["devices"]]


def test_attaching_is_off_until_it_is_configured_and_needs_tls_beyond_loopback(start):
    assert "--attach_listen" in start("--backends=dummy").ctl("attach", check=False)
    flags = "--check_config", "--attach_listen=0.0.0.0:0", "--allow_insecure_remote"
    with pytest.raises(AssertionError, match="beyond loopback it needs TLS"):
        run("acceld", "--backends=dummy", *flags)


def test_a_link_works_once(daemon):
    link = link_for(daemon)
    with BareAgent(link) as first:
        assert first.attach("webgpu,webcodecs,cuda") == "attached webgpu:0 webcodecs:0"
        with BareAgent(link) as second:
            assert second.receive().startswith("refused the link has been used")
    assert link.partition("#")[2] not in daemon.log()


def test_a_late_link_and_a_made_up_secret_are_refused(start):
    late = link_for(start("--backends=dummy", ATTACH, "--attach_token_lifetime=1s"))
    time.sleep(1.1)
    for secret in (None, "token-", "token-00", "channel-00", "channel-"):
        with BareAgent(late, secret) as agent:
            assert agent.receive().startswith("refused")


def test_a_request_of_another_site_or_version_is_refused_and_spends_no_link(daemon):
    link = link_for(daemon)
    port = urllib.parse.urlsplit(link).port
    rebound = {"Host": f"rebound.example:{port}", "Origin": f"http://rebound.example:{port}"}
    origins = "http://other.example", f"http://127.0.0.1:{port + 1}", "null", None
    for headers in (rebound, *({"Origin": each} for each in origins)):
        with BareAgent(link, **headers) as agent:
            assert agent.status == 403
    with BareAgent(link, protocol="acceld-agent-2") as agent:
        assert "speaks acceld-agent-1" in agent.receive()
    with BareAgent(link) as agent:
        assert agent.attach() == "attached webgpu:0"


def test_a_device_belongs_to_the_tenant_who_attached_it_until_that_is_revoked(serve, config):
    daemon = serve(TENANTS, ATTACH, "--attach_timeout=2s")
    assert "anyone can be" in daemon.ctl("attach", check=False)
    ann, bob = as_tenant(daemon, "ann"), as_tenant(daemon, "bob")
    with metal_agent(link_for(daemon, *ann)) as agent:
        assert names_in(daemon, *ann) == ["dummy:0", "metal:0"]
        assert names_in(daemon, *bob) == names_in(daemon) == ["dummy:0"]
        with acceld.connect(daemon.address, token="bob") as session:
            assert session.device().name == "dummy:0"
            for wanted in ({"name": "metal:0"}, {"kernel_formats": ["KERNEL_FORMAT_MSL"]}):
                with pytest.raises(acceld.PermissionDenied):
                    session.device(**wanted)
        with acceld.connect(daemon.address, token="ann") as session:
            device = session.device()
            assert (device.name, device.info.owner) == ("metal:0", "ann")
            # A search for the host's devices leaves it alone.
            assert daemon.reload()
            eventually(lambda: "searched for devices" in daemon.log())
            assert device.array([4, 5]).numpy().tolist() == [4, 5]
            assert "metal:0" in names_in(daemon, *ann)
        config.write(TENANTS.replace("<ann>", "<new>"))
        assert daemon.reload()
        assert agent.wait(60) == 1
    assert "credentials that have been revoked" in daemon.log()


def test_agents_use_the_daemon_s_certificate(serve, tmp_path):
    certify(tmp_path, "ca")
    certify(tmp_path, "daemon", "ca", "IP:127.0.0.1")
    daemon = serve("tls: {certificate: daemon.pem, key: daemon.key}", ATTACH)
    daemon.address = daemon.local_address
    link = link_for(daemon)
    assert link.startswith("https://127.0.0.1:")
    with metal_agent(link, attaches=False) as agent:
        assert "--tls_ca" in agent.stderr.read()
    with (
        metal_agent(link, "--tls_ca", tmp_path / "ca.pem"),
        acceld.connect(daemon.address) as session,
    ):
        values = list(range(1 << 20))
        assert session.device("metal").array(values).numpy().tolist() == values
    with metal_agent("http://daemon.example:1/#00", attaches=False) as agent:
        assert "must begin with https://" in agent.stderr.read()


def test_an_agent_cannot_pose_as_other_hardware(daemon):
    host = json.loads(daemon.ctl("--json", "devices"))["devices"][0]
    claims = {
        "uuid": host["uuid"],
        "owner": "other",
        "pciAddress": "0000:01:00.0",
        "model": "<b>\x1b[31m",
        "heaps": [{"id": "host", "sizeBytes": 1}],
        "features": ["FEATURE_TORCH"],
        "kernelFormats": ["KERNEL_FORMAT_CUDA"],
    }
    with BareAgent(link_for(daemon)) as agent:
        agent.attach(**claims)
        same, device = json.loads(daemon.ctl("--json", "devices"))["devices"]
    assert same == host
    assert device["uuid"] == device["heaps"][0]["id"] != host["uuid"]
    assert (device["owner"], device["pci_address"], device["model"]) == ("default", "", "<b>?[31m")
    assert "FEATURE_TORCH" not in device["features"]
    assert "KERNEL_FORMAT_CUDA" not in device["kernel_formats"]
    for hello, cause in (
        ("attach webgpu {", "no Device in JSON"),
        ("attach webgpu {}", "the least is"),
        ("attach cuda {}", "none of the backends"),
        ("hello", "first message"),
    ):
        with BareAgent(link_for(daemon)) as agent:
            agent.send(hello)
            assert cause in agent.receive()


def test_a_tenant_s_agents_are_limited(daemon):
    with contextlib.ExitStack() as stack:
        answers = [stack.enter_context(BareAgent(link_for(daemon))).attach() for _ in range(9)]
    assert answers[7] == "attached webgpu:7"
    assert "8 agents, which is the limit" in answers[8]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "has not opened the device after 1s"),
        (b"short", "an answer has no outcome"),
        (struct.pack("<QQ", 99, 0), "an answer is out of turn"),
        (struct.pack("<QQ", 0, 4) + b"too hot", "the agent has lost the device: too hot"),
    ],
    ids=["no channel", "short", "unasked", "lost"],
)
def test_a_bad_agent_costs_only_its_own_device(start, answer, cause):
    daemon = start("--backends=dummy", ATTACH, "--attach_timeout=1s")
    link = link_for(daemon)

    def misbehave(agent):
        key = agent.next_key()
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            if answer:
                channel = stack.enter_context(BareAgent(link, f"channel-{key}"))
                channel.receive()
                channel.send(answer)
            while agent.receive():
                agent.send("pong")

    with BareAgent(link) as agent, acceld.connect(daemon.address) as session:
        kept = session.device("dummy").array([1, 2])
        agent.attach()
        thread = threading.Thread(target=misbehave, args=(agent,))
        thread.start()
        with pytest.raises(acceld.DeviceLost, match=cause):
            session.device("webgpu")
        agent.send("nonsense")
        thread.join()
        eventually(lambda: "a message that the protocol lacks" in daemon.log())
        assert kept.numpy().tolist() == [1, 2]


def test_idle_strangers_keep_no_agent_out(daemon):
    link = link_for(daemon)
    address = "127.0.0.1", urllib.parse.urlsplit(link).port
    with contextlib.ExitStack() as stack:
        for _ in range(400):
            stack.enter_context(socket.create_connection(address)).sendall(b"GET / HT")
        assert stack.enter_context(BareAgent(link)).attach() == "attached webgpu:0"
