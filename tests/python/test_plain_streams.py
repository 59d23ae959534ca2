"""The streams that the client sends over plain TCP by itself behave as grpcio's do."""

import socket
import threading

import acceld
import numpy as np
import pytest
from acceld._connection import _endpoint, _http2, _plain_streams


@pytest.fixture(params=["plain", "grpcio"])
def paths(request, monkeypatch):
    """Runs a test both ways, and checks which calls have gone without grpcio."""
    started, original = [], _plain_streams.PlainStreams.start

    def start(streams, path, *rest):
        call = original(streams, path, *rest)
        started.extend([path.rpartition("/")[2]] if call else [])
        return call

    monkeypatch.setattr(_plain_streams.PlainStreams, "start", start)
    if request.param == "grpcio":
        monkeypatch.setattr(_endpoint.Endpoint, "plain_address", None)
    yield
    assert set(started) == ({"Execute", "WriteBuffer"} if request.param == "plain" else set())


@pytest.mark.usefixtures("paths")
def test_uploads_of_any_size_arrive_whole(start):
    random = np.random.default_rng(0)
    with acceld.connect(start("--backends=cpu").address) as session:
        for size in (1, 65_536, (2 << 20) + 1, (4 << 20) - 1, 40_000_003, 4 << 20):
            data = random.integers(0, 256, size, np.uint8)
            assert np.array_equal(session.device().array(data).numpy(), data)


@pytest.mark.usefixtures("paths")
def test_a_refusal_in_mid_upload_keeps_its_details_and_the_session(start):
    with acceld.connect(start("--backends=cpu").address) as session:
        data = np.ones(16 << 20, np.uint8)
        unknown = acceld._session._bulk.Target(session._impl, 987_654, 0)
        array = session.device().zeros(data.size, np.uint8)
        with pytest.raises(acceld.Error, match="987654") as caught:
            acceld._session._bulk.write(unknown, data)
        assert caught.value.detail.reason != 0
        array.write(data)
        assert array.numpy().all()


@pytest.mark.parametrize("greeting", [b"", b"\0\0\0\4\0\0\0\0\0", b"\0\0\1\4\0\0\0\0\0x"])
def test_any_other_server_is_left_to_grpcio(greeting):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def greet():
            with server.accept()[0] as peer:
                peer.recv(4096)
                peer.sendall(greeting)

        thread = threading.Thread(target=greet)
        thread.start()
        streams = _plain_streams.PlainStreams(server.getsockname())
        assert streams.start("/a/b", iter(()), ()) is None
        thread.join()


@pytest.mark.parametrize("size", [0, 126, 127, 128, 254, 255, 20_000])
def test_headers_of_any_length_are_read_back(size):
    # A table's size, an indexed header, and one with an indexed name come first.
    block = b"\x20\x88\x0f\x10\x01x" + b"\0" + _http2._literal(b"k") + _http2._literal(bytes(size))
    assert list(_http2.decode_headers(block)) == [(b"k", bytes(size))]
