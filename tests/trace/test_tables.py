"""The exact text of `show`, `steps`, `diff` and `report`, which Murmur's users and their scripts know."""

import json

from tests.support.traces import Written, block, padded, printed, section

SESSION = "ses_6801f81dd28b4a9daf434e8324c4793e"
COMMANDS = ("cargo build --release", "cargo test --workspace", "cargo clippy")


def four_turns(**options):
    run = Written(model="claude-sonnet-4-6", **options)
    for turn, response in enumerate(("afb8c1747105", "4ed87cafe960", "7c02d4f1ae33", "9b4e6a2f0d18")):
        hashes = {"system_sha": padded("bbc5e661e106"), "tools_sha": padded("f9d35d43770d")}
        hashes |= {"response_sha": padded(response), "message_shas": [padded("1")] * (2 * turn + 1)}
        counts = {"input_tokens_actual": 1430, "output_tokens_actual": (148, 147)[turn % 2], "cached_tokens": 1245}
        run.turn(
            turn, "tool_call" if turn < 3 else "end_turn", input_tokens=1460, output_tokens=153, **hashes, **counts
        )
        if turn < 3:
            run.call(COMMANDS[turn], (22, 41, 21)[turn])
        if turn < 2:
            run.shell(ms=18)
    return run.end(ms=3200)


def test_show_sums_up_a_session(project):
    four_turns(session_id=SESSION).save(project)
    assert printed(project, "show") == block(f"""
        ── Session ──────────────────────────────────────
        session:    {SESSION}
        capsule:    my-agent v0.1.0
        model:      claude-sonnet-4-6
        status:     ok
        duration:   3.2s

        ── Turns ────────────────────────────────────────
        count:      4  (max: 10)

        ── Tokens ───────────────────────────────────────
        input:      5,840  (avg 1460/turn)
        output:     612  (avg 153/turn)
        total:      6,452
        provider:   in 5,720, out 590, cached 4,980, cache write 0

        ── Wire ─────────────────────────────────────────
        turn 0  system bbc5e661e106…  tools f9d35d43770d…  response afb8c1747105…  1 messages
        turn 1  system bbc5e661e106…  tools f9d35d43770d…  response 4ed87cafe960…  3 messages
        turn 2  system bbc5e661e106…  tools f9d35d43770d…  response 7c02d4f1ae33…  5 messages
        turn 3  system bbc5e661e106…  tools f9d35d43770d…  response 9b4e6a2f0d18…  7 messages
        bodies:     mur trace show --body system --turn 0

        ── Tool calls ───────────────────────────────────
        count:      3  (3 ok, 0 error)  success 100.0%
        latency:    avg 28ms
          turn 0  bash 22ms ✓  {{"command":"cargo build --release"}}
          turn 1  bash 41ms ✓  {{"command":"cargo test --workspace"}}
          turn 2  bash 21ms ✓  {{"command":"cargo clippy"}}

        ── Shell calls ──────────────────────────────────
        count:      2
        exit codes: 2 ok
        latency:    avg 18ms

        ── Compaction ───────────────────────────────────
        fired:      no
    """)


def test_show_adds_each_section_that_has_data_in_its_place(project):
    run = Written().add("hook_dispatch_error", hook_name="audit", event="on-shell", arm="timeout")
    run.add("a2a_task_received").task("tsk_7a91c2e0ffff")
    seed = {"tokens": 50, "proposed_tokens": 1080, "budget_tokens": 60, "message_ids": ["msg_1", "msg_2"]}
    run.add("context_seed", hook_name="memory", outcome="rejected", reason="no_budget", **seed)
    run.turn(0, system_sha=padded("a")).call("x" * 200, 999).call("b", 1000, "error").call("c", 2)
    run.shell(code=1).shell().shell().add("skill_call", skill_name="style", duration_ms=1, status="ok")
    for _ in range(2):
        run.add("network", decision="allowed", host="::1", port=80, bytes_sent=10, bytes_received=2500)
    run.add("network", decision="allowed", host="down.test", port=80, error="timed out")
    run.denial().denial(count=4).denial("*", port=None, reason="too_many")
    run.add("compaction", tokens_before=9, tokens_after=1).turn(3).add(
        "compaction", tokens_before=5300, tokens_after=2000
    )
    run.turn(4).add("compaction_declined", tokens=198340, reason="no_hook_replacement")
    run.add("task_reopened", hook_name="judge", reason="r" * 81, reopen_number=1)
    run.add("a2a_send", peer_url="localhost:7001").add("a2a_send", peer_url="localhost:7001")
    run.end_task(turns=2, input_tokens=1500, output_tokens=90, duration_ms=200)
    run.task("tsk_2").end_task(exit_status="failed", duration_ms=90_000).end().save(project)

    output = printed(project, "show")

    assert [line.strip("─ ") for line in output.splitlines() if line.startswith("──")] == [
        *("Session", "Hook failures", "Context", "Turns", "Tokens", "Wire", "Tool calls", "Skill calls"),
        *("Shell calls", "Network", "Compaction", "Reopens", "A2A", "Tasks"),
    ]
    assert section(output, "Hook failures") == ["✗ audit  on-shell  timeout"]
    assert section(output, "Context") == [
        "memory  rejected  50 tokens (proposed 1,080, budget 60)",
        "  reason:   no_budget",
        "  messages: msg_1, msg_2",
    ]
    assert section(output, "Tool calls") == [
        "count:      3  (2 ok, 1 error)  success 66.7%",
        "latency:    avg 667ms",
        f'  turn 0  bash 999ms ✓  {{"command":"{"x" * 108}…'
        '  bash 1.0s ✗  {"command":"b"}  bash 2ms ✓  {"command":"c"}',
    ]
    assert section(output, "Skill calls")[-1] == "  turn 0  style 1ms ✓"
    assert section(output, "Shell calls")[:2] == ["count:      3", "exit codes: 2 ok, 1 failed (exit 1)"]
    assert section(output, "Network") == [
        "allowed:    3",
        "  → [::1]:80  20 B sent, 5.0 kB received  (2 times)",
        "  → down.test:80  failed: timed out",
        "denied:     6",
        "  ✗ evil.test:443: it is not in capabilities.network.allow  (5 times)",
        "  ✗ *: there were too many connections",
    ]
    assert section(output, "Compaction") == [
        "fired:      yes  at turn 3  (5,300 → 2,000 tokens)",
        "declined:   at turn 4  (198,340 tokens)  no_hook_replacement",
    ]
    assert section(output, "Reopens") == [f"reopen 1  by judge  “{'r' * 80}…”"]
    assert section(output, "A2A") == ["received:   1 task", "sent:       2 messages", "  → localhost:7001"]
    assert section(output, "Tasks") == [
        "task 1  tsk_7a91c2e0…  turns: 2  in: 1,500  out: 90  ok  200ms",
        "task 2  tsk_2  turns: 0  in: 0  out: 0  failed  90.0s",
    ]


def test_steps_nests_calls_under_turns_and_turns_under_tasks(project):
    run = Written(session_id=SESSION).task("tsk_7a91c2e0ffff")
    for turn, ms in enumerate((820, 1200, 340)):
        run.turn(turn).call(COMMANDS[turn], ms)
    run.turn(3, "end_turn").end_task().end().save(project)
    assert printed(project, "steps", "--verbose") == block(f"""
        Session {SESSION}  (1 task, 4 turns)

        task tsk_7a91c2e0…
          turn 0  tool_call  bash
            tool_call  bash  820ms  ✓  {{"command":"cargo build --release"}}
          turn 1  tool_call  bash
            tool_call  bash  1.2s  ✓  {{"command":"cargo test --workspace"}}
          turn 2  tool_call  bash
            tool_call  bash  340ms  ✓  {{"command":"cargo clippy"}}
          turn 3  end_turn
    """)


def test_steps_puts_a_late_event_under_its_parent_and_an_orphan_under_its_task(project):
    run = Written().task().add("context_seed", hook_name="memory", outcome="seeded", tokens=1204).turn(0)
    first_turn = run.events[-1]["event_id"]
    run.call().shell(ms=50).turn(1, "end_turn").add("compaction", tokens_before=990, tokens_after=120).end_task()
    run.task("tsk_2").turn(0, "end_turn").denial(parent_id=first_turn, count=2)
    run.add("skill_call", skill_name="lost", status="error", parent_id="evt_gone", task_id="tsk_1")
    run.end_task().end().save(project)
    assert printed(project, "steps") == block(f"""
        Session {run.id}  (2 tasks, 3 turns)

        task tsk_1
          context_seed memory  seeded  1,204 tokens
          turn 0  tool_call  bash
            tool_call  bash  10ms  ✓
            shell      /bin/bash  exit 0  50ms
            network    ✗ denied  evil.test:443: it is not in capabilities.network.allow  (2 times)
          turn 1  end_turn
            compaction 990 → 120 tokens
          skill_call lost  0ms  ✗

        task tsk_2
          turn 0  end_turn
    """)


def test_steps_gives_a_flat_table_for_a_trace_with_no_event_ids(project):
    run = Written().turn(1).call(ms=100).turn(2, "end_turn").end()
    run.without("event_id", "parent_id", "task_id", "timestamp", "input").save(project)
    assert printed(project, "steps") == block(f"""
        Session {run.id}  (2 turns)

          1  tool_call    bash        100ms
          2  end_turn     —           —

    """)


def test_diff_says_which_run_did_better(project):
    four_turns(number=1).save(project)
    after = Written(2).turn(0).call(ms=31).shell(ms=22).turn(1, "end_turn")
    after.end(ms=1400, input_tokens=2910, output_tokens=298).save(project)
    assert printed(project, "diff") == block("""
        Metric                 Run A            Run B            Delta
        ────────────────────── ──────────────── ──────────────── ──────────────────────────
        turns                  4                2                -2 (B better)
        duration               3.2s             1.4s             -1.8s (B better)
        input tokens           5,840            2,910            -2930 (B better)
        output tokens          612              298              -314 (B better)
        input/turn (avg)       1460             1455             -5.0 (B better)
        output/turn (avg)      153              149              -4.0 (B better)
        tool calls             3                1                -2 (B better)
        tool success rate      100.0%           100.0%           =
        avg tool latency       28ms             31ms             +3ms (A better)
        shell calls            2                1                -1 (B better)
        avg shell latency      18ms             22ms             +4ms (A better)
        compaction             none             none             —
        exit status            ok               ok               —

        ── Prefix divergence ────────────────────────────
        run B recorded no content hashes — it ran under trace.capture: none
    """)


def test_diff_finds_where_the_requests_stopped_agreeing(project):
    def requests(number, system, *tasks):
        run = Written(number)
        for index, turns in enumerate(tasks):
            run.task(f"tsk_{index}")
            for turn, messages in enumerate(turns, 1):
                shas = list(map(padded, messages))
                run.turn(turn, system_sha=padded(system), tools_sha=padded("143f541e445d"), message_shas=shas)
        run.end().save(project)

    requests(1, "d27e9be1c0de", [["1", "4d3fd85ffaa2"], ["1", "2"], ["1"], ["1"]], [["3"]])
    requests(2, "a" * 12, [["1", "f" * 12], ["1", "2"], ["1", "e" * 12]], [["3"], ["3"]])
    assert section(printed(project, "diff"), "Prefix divergence") == [
        "system prompt: differs    A d27e9be1c0de…  B aaaaaaaaaaaa…",
        "tool schemas:  identical  143f541e445d…",
        "turn 1:  diverges at message 1  A 4d3fd85ffaa2…  B ffffffffffff…",
        "turn 2:  identical  (2 messages)",
        "turn 3:  diverges at message 1  A —  B eeeeeeeeeeee…",
        "turn 4:  only in run A",
        "task 2 turn 1:  identical  (1 messages)",
        "task 2 turn 2:  only in run B",
    ]


def test_diff_takes_a_higher_success_rate_as_better_and_compares_no_missing_value(project):
    Written(1).turn(0).call().call(status="error").end().save(project)
    Written(2).turn(3).call().shell().add("compaction").end("failed").save(project)
    assert printed(project, "diff").splitlines()[9:15] == [
        "tool success rate      50.0%            100.0%           +50.0 (B better)",
        "avg tool latency       10ms             10ms             =",
        "shell calls            0                1                +1 (A better)",
        "avg shell latency      —                10ms             —",
        "compaction             none             turn 3           —",
        "exit status            ok               failed           —",
    ]


def test_report_gives_the_mean_and_the_sample_deviation(project):
    figures = [(2, 1400, 2910, 298, 1, 1), (3, 2500, 4600, 480, 2, 1), (3, 2600, 4620, 500, 2, 2)]
    figures += [(3, 2600, 4620, 500, 3, 2), (5, 4100, 6850, 712, 4, 3)]
    for number, (turns, ms, tokens_in, tokens_out, tools, shell) in enumerate(figures):
        run, last = Written(number).turn(0), number == 4
        run.call().call().call().call().call(status="error" if last else "ok")
        totals = {"input_tokens": tokens_in, "output_tokens": tokens_out, "tool_calls": tools, "shell_calls": shell}
        run.end("max_turns_reached" if last else "ok", ms, turns=turns, **totals).save(project)
    assert printed(project, "report") == block("""
        Sessions: 5  (./workdir/)

        Metric                 Mean           StdDev         Min            Max
        ────────────────────── ────────────── ────────────── ────────────── ──────────────
        turns                  3.2            1.1            2.0            5.0
        duration (ms)          2,640          960            1,400          4,100
        input tokens           4,720          1,400          2,910          6,850
        output tokens          498            146            298            712
        tool calls             2.4            1.1            1.0            4.0
        tool success (%)       96.0           8.9            80.0           100.0
        shell calls            1.8            0.8            1.0            3.0

        Exit status:
          ok                       4  (80.0%)
          max_turns_reached        1  (20.0%)
    """)


def test_report_averages_the_tasks_of_sessions_that_had_several(project):
    Written(1).task().end_task(turns=99).end().save(project)
    Written(2).task().end_task(turns=1, duration_ms=1000).task("tsk_2").end_task(turns=2, duration_ms=1001).end().save(
        project
    )
    output = printed(project, "report")
    assert "tool success (%)       —              —              —              —\n" in output
    assert section(output, "Per-task averages (multi-task sessions only)")[2:] == [
        "task turns             1.5            0.7            1.0            2.0",
        "task input tokens      0              0              0              0",
        "task output tokens     0              0              0              0",
        "task duration (ms)     1,000          0              1,000          1,001",
        "Tasks: 2",
    ]


def test_cost_is_given_when_it_was_recorded_and_is_otherwise_never_mentioned(project):
    Written(1).turn(0).end().save(project)
    for command in (["show"], ["diff", "@1", "@1"], ["report"]):
        assert "cost" not in printed(project, *command)
        assert "cost_usd" not in printed(project, *command, "--json")

    Written(2).turn(0, cost_usd=0.1).turn(1, cost_usd=0.2).end().save(project)
    Written(3).turn(0, cost_usd=0.29).end().save(project)
    assert "cost:       $0.3000\n" in printed(project, "show", "@2")
    assert json.loads(printed(project, "show", "@2", "--json"))["cost_usd"] == 0.3
    assert "cost                   $0.3000          $0.2900          -$0.0100 (B better)\n" in printed(project, "diff")
    assert "cost                   $0.2950        $0.0071        $0.2900        $0.3000\n" in printed(project, "report")


def test_a_session_with_no_model_has_its_command_and_denials_under_its_task(project):
    Written(model="", max_turns=0).task().denial(port=None).shell("curl evil.test", code=7).end_task().end().save(
        project
    )
    output = printed(project, "show")
    assert "model:      —\n" in output
    assert section(output, "Turns") == section(output, "Tool calls") == ["count:      0"]
    assert section(output, "Tokens") == ["input:      0", "output:     0", "total:      0"]
    assert printed(project, "steps", "-v").splitlines()[2:] == [
        "task tsk_1",
        "  network    ✗ denied  evil.test: it is not in capabilities.network.allow",
        "  shell      /bin/bash  exit 7  10ms  curl evil.test",
    ]
    assert "run A made no request to a model" in printed(project, "diff", "@1", "@1")
