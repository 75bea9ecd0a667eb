"""Streams over the host's sockets."""

import asyncio
import select
import socket
import struct

import pytest

from murmur.network.streams import SocketStream


def test_what_a_server_said_before_its_reset_is_read_after_a_failed_write():
    async def run(client, server):
        stream = await SocketStream.of(client)
        server.sendall(b"too large")
        server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        server.close()
        reset = select.poll()
        reset.register(client, select.POLLHUP)
        reset.poll(5000)  # and the event loop has had no turn to read
        with pytest.raises(ConnectionError):
            await stream.write(b"more")
        return await stream.read()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        assert asyncio.run(run(client, listener.accept()[0])) == b"too large"
