"""Which addresses the Python package reaches through an HTTP proxy."""

import socket

import pytest
from acceld._connection._endpoint import Endpoint
from client_process import output_of

NO_EXCEPTIONS = {"no_proxy": "", "no_grpc_proxy": ""}
CONNECT_TO_EACH = """
import acceld, os
for address in os.environ["ACCELD_ADDRESS"].split():
    try:
        acceld.connect(address).close()
    except acceld.Error as error:
        print(address, error)
"""


@pytest.fixture
def closed_proxy():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


def port_of(address):
    return address.rpartition(":")[2]


@pytest.mark.parametrize("variable", ["https_proxy", "http_proxy", "grpc_proxy"])
def test_local_addresses_skip_the_proxy(start, closed_proxy, variable):
    daemon, other = start("--backends=dummy"), start("--backends=dummy", "--listen=127.0.0.2:0")
    hosts = ["127.0.0.1", "127.1", "localhost", "LocalHost", "[::ffff:127.0.0.1]", "0.0.0.0"]
    hosts += ["dns:localhost", "dns:///localhost", "dns:///127.0.0.1", "ipv4:127.0.0.1"]
    addresses = [f"{host}:{port_of(daemon.address)}" for host in hosts]
    path = daemon.local_address.removeprefix("unix:")
    addresses += [other.address, f"unix:{path}", f"unix://{path}"]
    # Several, of which the client asks each for its free memory.
    addresses += [f"{daemon.address},{other.address}"]
    variables = {variable: closed_proxy, **NO_EXCEPTIONS}
    assert output_of(" ".join(addresses), CONNECT_TO_EACH, **variables) == []


def test_ipv6_loopback_skips_the_proxy(start, closed_proxy):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this host has no IPv6")
    port = port_of(start("--backends=dummy", "--listen=[::1]:0").address)
    hosts = ["[::1]", "[0:0:0:0:0:0:0:1]", "ipv6:[::1]", "dns:///[::1]"]
    addresses = " ".join(f"{host}:{port}" for host in hosts)
    assert output_of(addresses, CONNECT_TO_EACH, https_proxy=closed_proxy, **NO_EXCEPTIONS) == []


@pytest.mark.parametrize("address", ["192.0.2.1:1", "ipv4:192.0.2.1:1", "[2001:db8::1]:1"])
def test_other_addresses_keep_the_proxy(address):
    (node,) = Endpoint(address, None, None, None, None).nodes()
    assert node.settings(()).options == ()
