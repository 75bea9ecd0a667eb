"""`murmur-hook-grafana`, from `mur install` to the collector."""

import pytest

from tests.support.providers import KEY, Anthropic, DeepSeek, OpenAi
from tests.support.tempo import Tempo
from tests.tools.kits import faults

MANIFEST = """\
name: my-capsule
version: "0.1.0"

artifacts:
  - name: {provider.driver}
    version: "1.0.0"
    runtime: driver
  - name: murmur-hook-grafana
    version: "1.0.0"
    runtime: hook
    capabilities:
      network:
        allow:
          - {grant}

inference:
  transport: http
  endpoint: {provider.url}
  model: {provider.model}
  api_key: ${{{variable}}}
  driver:
    artifact: {provider.driver}

observability:
  otel_endpoint: {collector}
"""


def run(project, kind, model, collector, grant):
    variable = f"{kind.__name__.upper()}_API_KEY"
    project.write("task.md", "Say pong.")
    with kind(["pong"], models=[model]) as provider:
        manifest = MANIFEST.format(provider=provider, variable=variable, collector=collector, grant=grant)
        project.write("murmur.yaml", manifest)
        assert project.mur("install").returncode == 0
        done = project.mur("run", "--task", "task.md", env={variable: KEY})
    assert done.stdout.endswith("status:  ok\n"), done.stderr
    return project.sessions()[0], done.stderr


@pytest.mark.parametrize(
    ("kind", "model"), [(Anthropic, "claude-sonnet-5"), (OpenAi, "o3-mini-high"), (DeepSeek, "deepseek-r1")]
)
def test_with_its_grant_it_adds_its_figures_to_the_one_trace(project, kind, model):
    with Tempo() as tempo:
        session, stderr = run(project, kind, model, tempo.otlp_url, tempo.otlp_url)
        spans = tempo.spans()
    turn, figures = session.event("inference"), session.event("hook_report")["figures"]
    assert (stderr, faults(session), session.result) == ("", [], "pong")
    assert figures["peak_context_tokens"] == turn["input_tokens"] + turn["output_tokens"]
    assert {span.trace_id for span in spans} == {session.event("task_start")["trace_id"]}
    (added,) = (span for span in spans if span.name == "capsule.hook")
    assert added.attributes == figures | {"hook_name": "murmur-hook-grafana"}


def test_without_its_grant_it_is_a_hook_failure_and_the_native_spans_still_go(project):
    with Tempo() as tempo:
        session, stderr = run(project, Anthropic, "claude-sonnet-5", tempo.otlp_url, "elsewhere.test")
        assert sorted(span.name for span in tempo.spans()) == ["capsule.inference", "capsule.session"]
    assert faults(session) == [("murmur-hook-grafana", "on-session-start", "error")]
    assert f"it needs {tempo.otlp_url} in its entry's capabilities.network.allow" in stderr
