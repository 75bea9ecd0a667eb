"""The routes of the sandbox API. Their docstrings are published, in the OpenAPI document."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Path, Query, Request, Response

from murmur.errors import MurError
from murmur.sandbox.arguments import MAX_RESOURCE, to_signal_name
from murmur.sandbox.remote import wire
from murmur.serve.forwarding import HeldElsewhere
from murmur.serve.sandboxes.calls import Call
from murmur.serve.sandboxes.registry import SandboxRegistry
from murmur.serve.sandboxes.responses import answer
from murmur.serve.sandboxes.served import ServedSandbox
from murmur.trace.recorder import ExitStatus

TRACE_BYTES = 4 << 20  # in one answer

_BYTES = "application/octet-stream"
_BINARY = {_BYTES: {"schema": {"type": "string", "format": "binary"}}}
_REFUSALS = {
    400: "The request is malformed",
    401: "The token is missing or wrong",
    403: "It is more than the token or the template grants",
    404: "This caller has no such sandbox or call",
    408: "The body stood still",
    409: "The sandbox cannot do it, as when it has ended",
    413: "The body is too large",
    422: "An argument is bad",
    429: "A quota or a limit is reached. Retry-After may say when to try again",
    503: "The server cannot take it now. Send it again after Retry-After",
}

router = APIRouter(
    prefix=wire.ROOT,
    responses={status: {"model": wire.Refused, "description": text} for status, text in _REFUSALS.items()},
)


async def _sandbox(request: Request, sandbox_id: Annotated[str, Path(pattern=wire.SESSION_ID)]) -> Any:
    return request.state.sandbox


Sandbox = Annotated[ServedSandbox, Depends(_sandbox)]
CallId = Annotated[str, Path(pattern=wire.CALL_ID)]
Wait = Annotated[float, Query(ge=0, le=wire.MAX_WAIT_SECONDS, description="The most seconds to wait.")]
Offset = Annotated[int, Query(ge=0, le=MAX_RESOURCE, description="In bytes, from the beginning.")]
Trace = Annotated[int | None, Query(ge=0, le=MAX_RESOURCE, description="How many bytes of the trace the caller has.")]


@router.get("", response_model=wire.Offer)
async def get_offer(request: Request) -> Response:
    """Lists the templates and the images that the caller may pick."""
    return answer(request.state.registry.offer(request.state.caller))


@router.post("", response_model=wire.SandboxState, status_code=201)
async def start_sandbox(request: Request, settings: wire.Settings) -> Response:
    """Starts a sandbox, and answers at once. A call that comes before it is running waits for it."""
    try:
        sandbox = await request.state.registry.start(request.state.caller, settings)
    except HeldElsewhere as elsewhere:
        return await elsewhere.forward(request, await request.body())
    return answer(sandbox.state(None), 201)


@router.get("/{sandbox_id}", response_model=wire.SandboxState)
async def get_sandbox(sandbox: Sandbox, wait: Wait = 0, trace: Trace = None) -> Response:
    """Describes a sandbox. It waits while that is starting."""
    await sandbox.changed.until(lambda: sandbox.status in ("running", "ended"), wait)
    return answer(sandbox.state(trace))


@router.post("/{sandbox_id}/renew", response_model=wire.SandboxState)
async def renew_sandbox(sandbox: Sandbox, renewal: wire.Renewal, wait: Wait = 0, trace: Trace = None) -> Response:
    """Lets a sandbox's lifetime begin again, as every request for it does. It waits for the sandbox to end."""
    sandbox.renew(renewal)
    await sandbox.changed.until(lambda: sandbox.status == "ended", wait)
    return answer(sandbox.state(trace))


@router.post("/{sandbox_id}/stop", response_model=wire.SandboxState)
async def stop_sandbox(
    sandbox: Sandbox, stop: wire.Stop, wait: Wait = wire.MAX_WAIT_SECONDS, trace: Trace = None
) -> Response:
    """Kills all that runs in a sandbox, and waits for it to end. Its trace and its changes stay until it is removed."""
    error = MurError("E-RUN-007", stop.problem) if stop.outcome == "failed" else None
    sandbox.stop(ExitStatus(stop.outcome, error=error))
    await sandbox.changed.until(lambda: sandbox.status == "ended", wait)
    return answer(sandbox.state(trace))


@router.delete("/{sandbox_id}", status_code=204, responses={202: {"description": "It is still being removed"}})
async def remove_sandbox(request: Request, sandbox: Sandbox, wait: Wait = wire.MAX_WAIT_SECONDS) -> Response:
    """Stops a sandbox if it runs, and frees its place."""
    registry: SandboxRegistry = request.state.registry
    sandbox.remove()
    return Response(status_code=204 if await registry.until_removed(sandbox, wait) else 202)


@router.get("/{sandbox_id}/trace", response_class=Response, responses={200: {"content": _BINARY}})
async def read_trace(sandbox: Sandbox, offset: Offset = 0) -> Response:
    """Gives up to 4 MiB of the session's trace.jsonl."""
    piece = sandbox.trace_piece(offset, TRACE_BYTES)
    return Response(piece.data if piece else b"", media_type=_BYTES)


@router.put("/{sandbox_id}/allow", response_model=wire.SandboxState)
async def set_allow(sandbox: Sandbox, policy: wire.Allow, trace: Trace = None) -> Response:
    """Replaces the entries of the network policy. Each must lie within one of the template's."""
    entries = sandbox.template.entries(policy.allow)
    await (await sandbox.until_started()).set_allow(entries)
    return answer(sandbox.state(trace))


@router.get("/{sandbox_id}/image", response_model=wire.Image)
async def get_image(sandbox: Sandbox) -> Response:
    """Describes a sandbox's image."""
    return answer(wire.Image(**vars(await (await sandbox.until_started()).image_info())))


@router.post("/{sandbox_id}/ports", response_model=wire.Traced)
async def publish_port(sandbox: Sandbox, port: wire.PublishedPort, trace: Trace = None) -> Response:
    """Lets `connect` calls reach a port of the sandbox. The server itself listens on none."""
    await sandbox.publish(port)
    return answer(wire.Traced(trace=sandbox.trace_piece(trace)))


@router.post("/{sandbox_id}/calls", response_model=wire.CallState)
async def begin_call(
    sandbox: Sandbox,
    asked: Annotated[wire.AnyCall, Body(discriminator="kind")],
    wait: Wait = wire.MAX_WAIT_SECONDS,
    trace: Trace = None,
) -> Response:
    """Starts a call, and waits for it to be done, unless its input is yet to be sent or its output must be read.

    A `spawn` or a `connect` is waited for until it has started. A call that fails says why in its own `error`.
    """
    call = sandbox.begin_call(asked)
    if call.is_background:
        await call.changed.until(lambda: call.is_started or call.is_done, wait)
    elif call.input.has_ended:
        await call.changed.until(lambda: call.has_news, wait)
    return _describe(sandbox, call, trace)


@router.get("/{sandbox_id}/calls/{call_id}", response_model=wire.CallState)
async def get_call(
    sandbox: Sandbox, call_id: CallId, wait: Wait = wire.MAX_WAIT_SECONDS, trace: Trace = None
) -> Response:
    """Describes a call. It waits until that is done, its output must be read, or its background command has exited."""
    call = sandbox.calls.find(call_id)
    await call.changed.until(lambda: call.has_news, wait)
    return _describe(sandbox, call, trace)


@router.delete("/{sandbox_id}/calls/{call_id}", response_model=wire.Traced)
async def cancel_call(sandbox: Sandbox, call_id: CallId, trace: Trace = None) -> Response:
    """Kills a call's command if it still runs, and forgets the call. One that is yet to come is refused."""
    await sandbox.calls.cancel(call_id)
    return answer(wire.Traced(trace=sandbox.trace_piece(trace)))


@router.post(
    "/{sandbox_id}/calls/{call_id}/input",
    response_model=wire.InputState,
    openapi_extra={"requestBody": {"content": _BINARY}},
)
async def write_input(
    request: Request,
    sandbox: Sandbox,
    call_id: CallId,
    offset: Offset = 0,
    end: Annotated[bool, Query(description="Whether this is the last piece.")] = False,
    wait: Wait = wire.MAX_WAIT_SECONDS,
) -> Response:
    """Adds a piece of up to 1 MiB to a call's input. It waits while the call is behind, and may take only a part.

    An empty piece that is not the last only waits.
    """
    call = sandbox.calls.find(call_id)
    await call.offer_input(offset, await request.body(), wait, is_last=end)
    return answer(wire.InputState(offset=call.input.end, is_closed=call.input.is_closed or call.input.has_ended))


@router.post("/{sandbox_id}/calls/{call_id}/signal", response_model=wire.Traced)
async def send_signal(sandbox: Sandbox, call_id: CallId, signal: wire.Signal, trace: Trace = None) -> Response:
    """Signals a background command. Nothing happens if it has ended."""
    name = to_signal_name(signal.signal)
    if command := sandbox.calls.find(call_id).command:
        await command.signal(name)
    return answer(wire.Traced(trace=sandbox.trace_piece(trace)))


@router.post("/{sandbox_id}/calls/{call_id}/release", response_model=wire.Traced)
async def release_call(sandbox: Sandbox, call_id: CallId, trace: Trace = None) -> Response:
    """Lets a background command run on, and drops its output from now on. Any other call is cancelled."""
    sandbox.calls.release(sandbox.calls.find(call_id))
    return answer(wire.Traced(trace=sandbox.trace_piece(trace)))


@router.get(
    "/{sandbox_id}/calls/{call_id}/output/{stream}",
    response_class=Response,
    responses={
        200: {
            "content": _BINARY,
            "headers": {wire.END_HEADER: {"description": "On the last piece.", "schema": {"type": "string"}}},
        }
    },
)
async def read_output(
    sandbox: Sandbox,
    call_id: CallId,
    stream: Literal["stdout", "stderr"],
    offset: Offset = 0,
    wait: Wait = wire.MAX_WAIT_SECONDS,
) -> Response:
    """Gives a call's output from an offset, and drops what came before that. It waits while there is none."""
    call = sandbox.calls.find(call_id)
    pipe = call.stdout if stream == "stdout" else call.stderr
    pipe.drop_before(offset)
    await call.changed.until(lambda: pipe.size or pipe.has_ended or pipe.is_closed, wait)
    if pipe.is_closed or pipe.start != offset:
        raise MurError("E-API-002", "the call was given up, or another has read its output")
    return Response(pipe.peek(), headers={wire.END_HEADER: "true"} if pipe.has_ended else None, media_type=_BYTES)


def _describe(sandbox: ServedSandbox, call: Call, trace: int | None) -> Response:
    response = answer(call.state(sandbox.trace_piece(trace)))
    sandbox.calls.note_answered(call)
    return response
