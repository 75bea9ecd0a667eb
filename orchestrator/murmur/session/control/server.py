"""A session's end of its control socket."""

import asyncio
import socket
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Self

from murmur.errors import MurError, Notice, io_error
from murmur.locations import control_folder
from murmur.sandbox.core import SandboxEndedError
from murmur.sandbox.recorded import RecordedSandbox
from murmur.session.control.sockets import is_own_user, listening

if TYPE_CHECKING:
    from murmur.session.control.messages import Connection, Message

CLOSE_SECONDS = 1  # for clients to be told that the session has ended
RETRY_SECONDS = 0.5


class ControlServer:
    """Answers the requests of other `mur` processes to one session, from `open` until `async with` is left."""

    def __init__(self, sandbox: RecordedSandbox) -> None:
        self._sandbox = sandbox
        self._listening = ExitStack()
        self._clients: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listening.close()
        try:
            if self._clients:
                await asyncio.wait(self._clients, timeout=CLOSE_SECONDS)
        finally:
            for client in self._clients:
                client.cancel()

    def open(self) -> None:
        """Starts to listen. If the home folder cannot be written, that is only a warning."""
        try:
            server = self._listening.enter_context(listening(self._sandbox.layout.session_id))
        except OSError as error:
            problem = io_error(error, f"write to {control_folder()}").message
            self._sandbox.notify(Notice("warning", f"{problem}; this session cannot be reached from another terminal"))
        else:
            self._listening.callback(asyncio.get_running_loop().remove_reader, server)
            self._watch(server)

    def _watch(self, server: socket.socket) -> None:
        if server.fileno() >= 0:
            asyncio.get_running_loop().add_reader(server, self._accept, server)

    def _accept(self, server: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            peer, _ = server.accept()
        except OSError:  # as when this process has run out of descriptors
            loop.remove_reader(server)
            loop.call_later(RETRY_SECONDS, self._watch, server)
            return
        client = loop.create_task(self._serve(peer))
        self._clients.add(client)
        client.add_done_callback(self._clients.discard)

    async def _serve(self, peer: socket.socket) -> None:
        from murmur.session.control.messages import Connection  # most sessions are never asked

        is_trusted, sandbox = is_own_user(peer), self._sandbox
        with suppress(OSError), closing(await Connection.of(peer)) as client:
            if not is_trusted:
                hint = "run this as the user who started it, and in the same container if it is in one"
                client.post_error(MurError("E-CTL-002", "the session takes no requests from this process", hint))
                return
            try:
                layout = sandbox.layout
                place = layout.workdir if layout.has_user_folder else sandbox.capsule.folder
                await client.send(name=sandbox.capsule.manifest.name, folder=str(place))
                client.post(result=await sandbox.supervise(self._answer(client)))
            except SandboxEndedError:
                client.post_error(MurError("E-CTL-003", f"the session {sandbox.layout.session_id} has ended"))
            except MurError as error:
                client.post_error(error)
            except ConnectionError:
                return
            except Exception as error:
                client.post_error(MurError("E-CTL-002", f"the session could not do that: {error!r}"))
            await client.flush()

    async def _answer(self, client: "Connection") -> "Message":
        asked = await client.receive()

        from murmur.session.control.messages import Request
        from murmur.session.control.operations import OPERATIONS

        if not (operation := OPERATIONS.get(asked["operation"])):
            hint = "it was started by another version of mur"
            raise MurError("E-CTL-002", f"the session knows no request {asked['operation']!r}", hint)
        return await operation(Request(self._sandbox, asked["arguments"], client))
