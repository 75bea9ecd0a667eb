"""A sandbox's Pod: its start, its channel, its storage and its deletion."""

import asyncio
import itertools

from murmur.engines.bootstrap import keeper_bundle
from murmur.engines.contract import Attachment, Storage
from murmur.engines.kubernetes import status
from murmur.engines.kubernetes.api import CONTAINER, SERVICE_CONTAINER, Json, Pods
from murmur.engines.kubernetes.manifest import FILL_CONTAINER, KEEPER_CONTAINER
from murmur.engines.kubernetes.stream import ContainerStream
from murmur.errors import MurError, Notice, Notify
from murmur.progress import working
from murmur_sandbox.programs.files import record
from murmur_sandbox.programs.storage import WAIT
from murmur_sandbox.protocol import credit_frame

POLL_SECONDS = (0.1, 0.25, 0.5, 1)  # the last is repeated
KEEP_ALIVE = credit_frame(0, 0).encode()  # the runtime ignores it


class Pod(ContainerStream):
    """The `Attachment` of the Kubernetes engine: one Pod. Stopping it also closes the `pods` client."""

    def __init__(self, pods: Pods, name: str, notify: Notify) -> None:
        super().__init__(pods, name, CONTAINER, KEEP_ALIVE)
        self.keeper: Attachment | None = None
        self._notify = notify
        self._is_stopped = False

    async def start(self, manifest: Json, seconds: int, storage: Storage | None = None) -> None:
        """Creates the Pod, fills its storage, and attaches to it. Each container has `seconds` to start."""
        await self._pods.create(manifest)
        if storage:  # a container's mounts are looked up as it starts, so an earlier one has to take the files
            filler = await self._attach_keeper(FILL_CONTAINER, seconds)
            await storage.fill(filler)
            await filler.stop()
            await self._attach_keeper(KEEPER_CONTAINER, seconds)
        await self._until_running(CONTAINER, seconds)
        await self.attach()

    async def end_processes(self) -> None:
        await super().stop()
        await self.exit_info()

    async def stop(self) -> None:
        if self._is_stopped:
            return
        self._is_stopped = True
        try:
            await self._pods.delete(self._name)
        except MurError as error:
            hint = f"if it is still there, run `kubectl -n {self._pods.namespace} delete pod {self._name}`"
            self._notify(Notice("warning", f"cannot delete the Pod: {error.message}", hint))
        finally:
            await self._pods.close()
            await super().stop()  # last, when it no longer waits for the other end to agree
            if self.keeper:
                await self.keeper.stop()

    async def _attach_keeper(self, container: str, seconds: int) -> Attachment:
        await self._until_running(container, seconds)
        self.keeper = keeper = ContainerStream(self._pods, self._name, container, record(WAIT))
        await keeper.attach()
        keeper.write(keeper_bundle())
        return keeper

    async def _until_running(self, container: str, seconds: int) -> None:
        reason = ""
        try:
            with working(self._notify, "waiting for the Pod") as work:
                async with asyncio.timeout(seconds):
                    for attempt in itertools.count():
                        if not (pod := await self._pods.get(self._name)):
                            raise MurError("E-ENG-003", "the Pod was deleted before it started")
                        if status.is_running(_without_service(pod), container):
                            return
                        work.detail = reason = status.waiting_for(pod)
                        await asyncio.sleep(POLL_SECONDS[min(attempt // 8, len(POLL_SECONDS) - 1)])
        except TimeoutError:
            raise MurError("E-ENG-003", f"the Pod did not start within {seconds} s: {reason}") from None


def _without_service(pod: Json) -> Json:
    """A Pod without the status of its service, if it has one. Whoever runs that reports its failure, with its log."""
    others = [each for each in pod["status"].get("initContainerStatuses", []) if each["name"] != SERVICE_CONTAINER]
    return pod | {"status": pod["status"] | {"initContainerStatuses": others}}
