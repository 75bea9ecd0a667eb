"""`mur run`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from murmur.errors import Notice
from murmur_cli.options import (
    AllowOption,
    AskOption,
    CaptureOption,
    CopyOption,
    EngineOption,
    ManifestOption,
    NoEnvFileOption,
    PublishOption,
    WorkdirOption,
)
from murmur_cli.terminal import show_notice

MAX_ATTEMPTS = 64  # each holds about ten open files, and 1,024 is a common limit

# The sections of the help.
_ATTEMPTS = "Several attempts"
_CONVERSATIONS = "Earlier conversations"
_SERVICE = "Staying up for more tasks"
_OUTPUT = "Output"
_REPLAY = "Replay"


def run(
    manifest: ManifestOption = Path("murmur.yaml"),
    task: Annotated[
        str | None,
        typer.Option("--task", "--input", metavar="FILE|TEXT", help="A file that holds the task, or its text."),
    ] = None,
    workdir: WorkdirOption = None,
    copy: CopyOption = False,
    attempts: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_ATTEMPTS,
            metavar="N",
            help="Run the task N times at once, each in its own copy.",
            rich_help_panel=_ATTEMPTS,
        ),
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND", help="Judge each attempt by this shell command's exit code.", rich_help_panel=_ATTEMPTS
        ),
    ] = None,
    check_timeout: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1 << 30,
            metavar="SECONDS",
            help="How long --check may run. The default is 600.",
            rich_help_panel=_ATTEMPTS,
        ),
    ] = None,
    agent: Annotated[
        Literal["claude", "codex"] | None, typer.Option(help="Give the task to this agent. It needs no manifest.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model to call. Overrides inference.model.")
    ] = None,
    allow: AllowOption = None,
    ask: AskOption = False,
    publish: PublishOption = None,
    engine: EngineOption = None,
    capture: CaptureOption = None,
    system_prompt: Annotated[str | None, typer.Option(help="Use this text in place of the manifest's prompt.")] = None,
    context: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="Run the task in this stored context, in place of a new one.",
            rich_help_panel=_CONVERSATIONS,
        ),
    ] = None,
    resume: Annotated[
        bool,
        typer.Option(
            "--resume",
            help="Go on with the conversation of SESSION, by default the newest.",
            rich_help_panel=_CONVERSATIONS,
        ),
    ] = False,
    session: Annotated[
        str | None, typer.Argument(metavar="[SESSION]", help="With --resume, the session to go on from.")
    ] = None,
    bind: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="The address on which it takes tasks over A2A.", rich_help_panel=_SERVICE),
    ] = "127.0.0.1",
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Print one line of JSON in place of the usual lines.", rich_help_panel=_OUTPUT),
    ] = False,
    result_json: Annotated[
        bool,
        typer.Option(
            "--result-json",
            help="At the end, print the status, answer and totals as a line of JSON.",
            rich_help_panel=_OUTPUT,
        ),
    ] = False,
    verbose: Annotated[
        bool,
        typer.Option(
            "--verbose",
            "-v",
            help="Also print the session's folder, the manifest and the driver.",
            rich_help_panel=_OUTPUT,
        ),
    ] = False,
    no_env_file: NoEnvFileOption = False,
    lifecycle_task_acceptance: Annotated[
        Literal["none", "single", "queue"] | None,
        typer.Option(
            help="Whether it takes no tasks over A2A, one, or a queue of them. Overrides lifecycle.task_acceptance.",
            rich_help_panel=_SERVICE,
        ),
    ] = None,
    lifecycle_after_task: Annotated[
        Literal["exit", "sleep"] | None,
        typer.Option(
            help="Whether it ends after a task, or waits for the next. Overrides lifecycle.after_task.",
            rich_help_panel=_SERVICE,
        ),
    ] = None,
    containment: Annotated[
        Literal["advisory", "scoped", "sealed"] | None,
        typer.Option(help="Has no effect. It is accepted so that scripts written for Murmur still run."),
    ] = None,
    detach: Annotated[
        bool,
        typer.Option(
            "--detach",
            "-d",
            help="Return once the sandbox is up, and go on in the background.",
            rich_help_panel=_SERVICE,
        ),
    ] = False,
    explain_scope: Annotated[
        bool,
        typer.Option("--explain-scope", help="Print all that the agent may read, write and reach, and run nothing."),
    ] = False,
    replay: Annotated[
        str | None,
        typer.Option(
            metavar="SESSION", help="Run a recorded session again, with no model and no key.", rich_help_panel=_REPLAY
        ),
    ] = None,
    live: Annotated[
        bool,
        typer.Option("--live", help="With --replay: open the network as the manifest says.", rich_help_panel=_REPLAY),
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="With --replay: exit 1 at the first difference.", rich_help_panel=_REPLAY)
    ] = False,
) -> None:
    """Give a task to an agent, and let it work in a sandbox.

    The agent is the one in murmur.yaml, or the one that --agent names. For example:

    `mur run --workdir . --task "Run the tests, and fix what fails."`
    """
    from murmur.manifest.agent import AgentSection
    from murmur.manifest.capsule import MANIFEST_FILE, bare_capsule, load_capsule
    from murmur.placeholders import is_absent
    from murmur.session.launch import LaunchOptions
    from murmur.session.standalone import PortOptions
    from murmur.workspace.workspace import WorkspaceSource
    from murmur_cli.overrides import hiding_env_files, overridden, publishing
    from murmur_cli.run.foreground import Display, run_foreground
    from murmur_cli.signals import Stopper

    if replay is None and (live or strict):
        raise typer.BadParameter("it goes with --replay", param_hint="--live" if live else "--strict")
    if replay is not None and task is not None:
        raise typer.BadParameter("a replay takes its tasks from the recording", param_hint="--task")
    if detach and (replay is not None or explain_scope):
        raise typer.BadParameter("it does not go with --replay or --explain-scope", param_hint="--detach")
    if ask and replay is not None and not live:
        raise typer.BadParameter("a replay has no network, unless you pass --live", param_hint="--ask")
    if result_json and (detach or explain_scope):
        raise typer.BadParameter("it does not go with --detach or --explain-scope", param_hint="--result-json")
    if session is not None and not resume:
        raise typer.BadParameter("it goes with --resume; to give a task, use --task", param_hint=repr(session))
    if sum((resume, context is not None, replay is not None)) > 1:
        raise typer.BadParameter("only one of --resume, --context and --replay can be given")
    if context is not None and not (context.strip() and context.isprintable()):
        raise typer.BadParameter("it must be printable text, and not blank", param_hint="--context")
    if copy and replay is not None:
        raise typer.BadParameter("a replay always works in a copy, and keeps none of it", param_hint="--copy")
    if check is not None and not check.strip():
        raise typer.BadParameter("it is empty, so every attempt would pass", param_hint="--check")
    if check_timeout and check is None:
        raise typer.BadParameter("it goes with --check", param_hint="--check-timeout")
    if attempts or check:
        for_one_session = {
            "--ask": ask,
            "--context": context,
            "--detach": detach,
            "--lifecycle-after-task": lifecycle_after_task,
            "--lifecycle-task-acceptance": lifecycle_task_acceptance,
            "--publish": publish,
            "--replay": replay is not None,
            "--resume": resume,
        }
        for flag in filter(for_one_session.get, for_one_session):
            raise typer.BadParameter(f"it does not go with {'--attempts' if attempts else '--check'}", param_hint=flag)
    workdir = workdir or (Path() if copy or attempts or check else None)
    if containment:
        show_notice(Notice("warning", "--containment has no effect: here the container is the boundary"))
    if (agent or replay is not None) and manifest == Path(MANIFEST_FILE) and is_absent(manifest):
        capsule = hiding_env_files(bare_capsule(agent or "replay"), workdir)
        if agent and workdir is None:
            show_notice(Notice("note", f"{agent} begins in an empty folder", "to give it this one, pass --workdir ."))
    else:
        capsule = load_capsule(manifest, show_notice, env_file=not no_env_file)
    chosen = AgentSection.model_construct(preset=agent) if agent else None
    capsule = overridden(capsule, engine=engine, allow=allow or [], capture=capture, agent=chosen, model=model)
    capsule = publishing(capsule, publish or [])
    lifecycle = {"task_acceptance": lifecycle_task_acceptance, "after_task": lifecycle_after_task}
    overrides = {key: value for key, value in lifecycle.items() if value}
    capsule = capsule.amended("lifecycle", **overrides)
    resumed = "@1" if resume and session is None else session
    options = LaunchOptions(task, WorkspaceSource(workdir, copy=copy), system_prompt, context, resumed)
    port, display = PortOptions(bind), Display(as_json, verbose, result_json, asks=ask)
    if explain_scope:
        from murmur_cli.run.scope import show_scope

        show_scope(capsule, workdir, as_json=as_json)
    elif attempts or check:
        from murmur.agent.checks import CHECK_SECONDS, Check
        from murmur_cli.run.attempts import attempt_task

        judge = Check(["sh", "-c", check], check_timeout or CHECK_SECONDS) if check else None
        raise typer.Exit(attempt_task(capsule, options, attempts or 1, judge, display))
    elif replay is not None:
        from murmur_cli.run.replay import replay_session

        raise typer.Exit(replay_session(capsule, replay, options, port, display, live=live, strict=strict))
    else:
        if detach:
            from murmur_cli.run.detach import fork_to_background

            display = replace(display, live=False, on_ready=fork_to_background())
        stopper = Stopper()
        raise typer.Exit(stopper.run(run_foreground(capsule, options, port, display, stopper)))


def split_resume_option(words: list[str]) -> list[str]:
    """Splits `--resume=SESSION` into two arguments.

    Typer has no option whose value may be left out. So `--resume` is a flag, and its session an argument.
    """
    return [part for word in words for part in (word.split("=", 1) if word.startswith("--resume=") else [word])]
