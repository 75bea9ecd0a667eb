"""The chart as helm renders it. tests/cluster installs it."""

import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from murmur.engines.contract import SESSION_LABEL
from murmur.engines.kubernetes.settings import Settings
from tests.cluster.release import CHART, ROOT, scripted
from tests.prepare import find_helm
from tests.support.engines import require
from tests.support.project import merged

LEAST = {
    "image": {"repository": "registry.example.test/mur"},
    "sandbox": {"image": "registry.example.test/sandbox:1"},
    "tokensSecret": "callers",
    "capsules": {"worker": scripted("true")},
}
PLACEMENT = {
    "imagePullSecrets": [{"name": "registry"}],
    "priorityClassName": "low",
    "nodeSelector": {"pool": "agents"},
    "tolerations": [{"key": "agents", "operator": "Exists"}],
    "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
}
OPTIONS = {
    "stack": {"enabled": True},
    "ingress": {"enabled": True, "host": "agents.example.test", "className": "nginx", "tlsSecret": "certificate"},
}
DATABASE = {"database": {"secret": "postgres"}}
REPLICATED = DATABASE | {
    "replicas": 3,
    "bucket": {"url": "s3://records/team", "secret": "s3"},
    "sealKeySecret": "seal",
    "persistence": {"mode": "none"},
}
INSTALL = ["install", "team", "--dry-run=client"]


def helm(*arguments, **values):
    require(find_helm(), "helm")
    command = [find_helm(), *arguments, CHART, "--namespace=agents", "--values=-"]
    return subprocess.run(command, input=yaml.safe_dump(merged(LEAST, values)), capture_output=True, text=True)


class Rendered:
    def __init__(self, *arguments, release="team", **values):
        done = helm("template", release, *arguments, **values)
        assert done.returncode == 0, done.stderr
        self.all = [each for each in yaml.safe_load_all(done.stdout) if each]

    def of(self, kind):
        return [each for each in self.all if each["kind"] == kind]

    def one(self, kind, suffix=""):
        (only,) = [each for each in self.of(kind) if each["metadata"]["name"].endswith(suffix)]
        return only

    @property
    def pod(self):
        return self.one("Deployment", "murmur")["spec"]["template"]

    @property
    def pod_specs(self):
        return [each["spec"] for each in (*self.of("Pod"), *(d["spec"]["template"] for d in self.of("Deployment")))]

    @property
    def container(self):
        return self.pod["spec"]["containers"][0]

    @property
    def env(self):
        return {each["name"]: each.get("value", each.get("valueFrom")) for each in self.container["env"]}

    @property
    def mounts(self):
        """The orchestrator's, by path, each with its volume."""
        volumes = {each["name"]: each for each in self.pod["spec"]["volumes"]}
        return {each["mountPath"]: each | volumes[each["name"]] for each in self.container["volumeMounts"]}

    @property
    def settings(self):
        return Settings.model_validate_json(self.env["MURMUR_KUBERNETES"].replace("$$", "$"))  # as a kubelet does


@pytest.mark.parametrize("values", [{}, OPTIONS, REPLICATED], ids=["least", "options", "replicated"])
def test_the_chart_lints(values):
    done = helm("lint", "--strict", **values)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_default_tag_is_the_version_of_mur():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert Rendered().container["image"] == f"registry.example.test/mur:{version}"


@pytest.mark.parametrize("values", [{}, DATABASE], ids=["files", "database"])
def test_an_exclusive_claim_never_has_more_than_one_orchestrator(values):
    chart = Rendered(**values)
    spec = chart.one("Deployment")["spec"]
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})
    assert not chart.of("PodDisruptionBudget")
    assert [each["name"] for each in chart.pod["spec"].get("initContainers", [])] == (["import"] if values else [])


def test_replicas_are_replaced_only_once_others_are_ready_and_have_time_to_drain():
    chart = Rendered(**REPLICATED, serve={"drainSeconds": 600, "stopDelaySeconds": 100})
    spec, budget = chart.one("Deployment")["spec"], chart.one("PodDisruptionBudget")["spec"]
    assert (spec["replicas"], spec["strategy"]["rollingUpdate"]["maxUnavailable"]) == (3, 0)
    assert chart.container["lifecycle"]["preStop"]["exec"]["command"] == ["sleep", "100"]
    assert chart.pod["spec"]["terminationGracePeriodSeconds"] > 700
    assert budget == {"maxUnavailable": 1, "selector": spec["selector"]}


def test_replicas_with_no_claim_share_the_database_the_bucket_and_the_seal_key():
    chart = Rendered(**REPLICATED)
    assert chart.env["MURMUR_DATABASE"] == {"secretKeyRef": {"name": "postgres", "key": "url"}}
    assert chart.container["envFrom"] == [{"secretRef": {"name": "s3"}}]
    assert {"--bucket=s3://records/team", "--remove-sent"} <= set(chart.container["args"])
    assert chart.mounts["/var/lib/murmur/.murmur/keys"]["secret"]["secretName"] == "seal"
    assert "subPath" not in chart.mounts["/etc/murmur/tokens"]
    assert "persistentVolumeClaim" not in str(chart.pod)
    assert not chart.of("PersistentVolumeClaim") + chart.of("Secret")


def test_a_shared_claim_holds_the_sessions_and_no_replicas_home_folder():
    chart = Rendered(**REPLICATED | {"bucket": None, "persistence": {"mode": "shared"}})
    assert chart.one("PersistentVolumeClaim")["spec"]["accessModes"] == ["ReadWriteMany"]
    (on_claim,) = [path for path, each in chart.mounts.items() if "persistentVolumeClaim" in each]
    assert f"--sessions={on_claim}/workdir" in chart.container["args"]
    assert on_claim != chart.env["HOME"]


def test_the_autoscaler_alone_sets_the_number_of_replicas():
    chart = Rendered(**REPLICATED | {"replicas": 1}, autoscaling={"enabled": True, "maxReplicas": 7})
    deployment, scaler = chart.one("Deployment"), chart.one("HorizontalPodAutoscaler")["spec"]
    assert "replicas" not in deployment["spec"]
    assert scaler["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert (scaler["minReplicas"], scaler["maxReplicas"]) == (2, 7)
    assert chart.of("PodDisruptionBudget")


def test_an_upgrade_that_reuses_values_needs_none_of_the_later_defaults():
    later = ["replicas", "database", "bucket", "sealKeySecret", "disruptionBudget", "autoscaling", "persistence.mode"]
    later += ["serve.sandboxes", "serve.images", "serve.leaseSeconds", "serve.stopDelaySeconds"]
    assert Rendered(*(f"--set={name}=null" for name in later)).all == Rendered().all
    unset = (f"--set={name}=null" for name in ("database.key", "disruptionBudget", "autoscaling", *later[-4:]))
    assert Rendered(*unset, **REPLICATED).all == Rendered(**REPLICATED).all


def test_sandboxes_are_served_with_their_images_and_their_paths():
    chart = Rendered(**OPTIONS, serve={"sandboxes": True, "images": ["python:3.12", "node:22"]})
    assert {"--sandboxes", "--image=python:3.12", "--image=node:22"} <= set(chart.container["args"])
    (rule,) = chart.one("Ingress")["spec"]["rules"]
    assert [each["path"] for each in rule["http"]["paths"]] == ["/capsules", "/records", "/sandboxes", "/openapi.json"]


def test_the_service_selects_the_orchestrator_alone():
    chart = Rendered(**OPTIONS, podLabels={"app.kubernetes.io/component": "other", "team": "a"})
    selector = chart.one("Service", "murmur")["spec"]["selector"].items()
    pods = [*chart.of("Pod"), *(each["spec"]["template"] for each in chart.of("Deployment"))]
    assert [pod for pod in pods if selector <= pod["metadata"]["labels"].items()] == [chart.pod]
    assert chart.pod["metadata"]["labels"]["team"] == "a"


def test_rights_reach_only_pods_in_the_sandbox_namespace():
    chart = Rendered(**OPTIONS)
    granted = [each for each in chart.all if each["apiVersion"].startswith("rbac")]
    assert [(each["kind"], each["metadata"]["namespace"]) for each in granted] == [
        ("Role", "agents-team-sandboxes"),
        ("RoleBinding", "agents-team-sandboxes"),
    ]
    assert {rule["resources"][0]: rule["verbs"] for rule in granted[0]["rules"]} == {
        "pods": ["create", "get", "list", "delete"],
        "pods/attach": ["create", "get"],
    }


@pytest.mark.parametrize(("lock", "level"), [(True, "privileged"), (False, "restricted")])
def test_the_sandbox_namespace_is_privileged_only_for_the_lock_and_always_denies_all(lock, level):
    chart = Rendered(sandbox={"networkLock": lock})
    assert chart.settings.network_lock is lock
    assert chart.one("Namespace")["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == level
    policy = chart.one("NetworkPolicy")
    assert policy["metadata"]["namespace"] == chart.settings.namespace
    assert policy["spec"] == {
        "podSelector": {"matchExpressions": [{"key": SESSION_LABEL, "operator": "Exists"}]},
        "policyTypes": ["Ingress", "Egress"],
    }


@pytest.mark.parametrize("manifest", [{"sandbox": {"user": "nobody"}}, "name: other\nsandbox: {user: 0}"])
def test_a_sandbox_may_start_as_root_only_if_the_chart_is_told_so(manifest):
    capsules = {"other": {"manifest": manifest}}
    assert "capsules.other.manifest sets sandbox.user" in helm("template", "team", capsules=capsules).stderr
    chart = Rendered(sandbox={"networkLock": False, "allowRoot": True}, capsules=capsules)
    assert chart.settings.allow_root
    assert chart.one("Namespace")["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "baseline"


def test_services_are_admitted_and_their_logs_may_be_read():
    manifest = {"sandbox": {"services": {"db": {"image": "postgres:17", "port": 5432}}}}
    chart = Rendered(sandbox={"networkLock": False}, capsules={"other": {"manifest": manifest}})
    assert chart.one("Namespace")["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "baseline"
    assert {rule["resources"][0]: rule["verbs"] for rule in chart.one("Role")["rules"]}["pods/log"] == ["get"]


def test_an_existing_sandbox_namespace_still_gets_the_policy():
    chart = Rendered(sandbox={"namespace": "theirs", "createNamespace": False})
    assert not chart.of("Namespace")
    assert chart.one("NetworkPolicy")["metadata"]["namespace"] == chart.settings.namespace == "theirs"


def test_no_policy_hides_the_canary():
    chart = Rendered(**OPTIONS)
    assert chart.env["MURMUR_POD_IP"] == {"fieldRef": {"fieldPath": "status.podIP"}}
    (policy,) = [each for each in chart.of("NetworkPolicy") if each["metadata"]["namespace"] == "agents"]
    assert not policy["spec"]["podSelector"]["matchLabels"].items() <= chart.pod["metadata"]["labels"].items()


def test_the_engines_defaults_are_the_charts_except_that_it_refuses_root():
    assert Rendered().settings == Settings(namespace="agents-team-sandboxes", instance="team", allowRoot=False)


def test_every_setting_of_the_engine_has_a_value():
    given = PLACEMENT | {
        "namespace": "theirs",
        "networkLock": False,
        "allowRoot": True,
        "startSeconds": 1_000_000,
        "imagePullPolicy": "Always",
        "pythonImage": "registry.example.test/python:3",
        "runtimeClassName": "gvisor",
        "annotations": {"note": "$(HOME) costs $$5"},
        "requests": {"cpu": 0.5, "memory": "1Gi"},
    }
    assert Rendered(sandbox=given).settings.model_dump(by_alias=True) == given | {"instance": "team"}


def test_every_pod_of_the_chart_is_locked_down_and_placed_as_asked():
    specs = Rendered(**OPTIONS, **PLACEMENT, **DATABASE).pod_specs
    assert len(specs) == 3
    for spec in specs:
        assert {key: spec[key] for key in PLACEMENT} == PLACEMENT
        assert spec["securityContext"]["runAsNonRoot"]
        assert spec["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        for container in spec["containers"] + spec.get("initContainers", []):
            assert container["securityContext"] == {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            }


def test_secrets_are_named_and_never_made():
    chart = Rendered(keys={"ANTHROPIC_API_KEY": {"secret": "anthropic", "key": "api-key"}})
    assert chart.env["ANTHROPIC_API_KEY"] == {"secretKeyRef": {"name": "anthropic", "key": "api-key"}}
    assert {"name": "tokens", "secret": {"secretName": "callers"}} in chart.pod["spec"]["volumes"]
    assert not chart.of("Secret")


def test_the_drain_ends_before_the_kubelet_kills():
    chart = Rendered(serve={"drainSeconds": 2_000_000, "auditStdout": True, "warm": 3})
    assert {"--drain-seconds=2000000", "--warm=3", "--audit-stdout"} <= set(chart.container["args"])
    assert chart.pod["spec"]["terminationGracePeriodSeconds"] > 2_000_000


def mounted(chart, capsule):
    data = chart.one("ConfigMap", capsule)["data"]
    (volume,) = [each for each in chart.pod["spec"]["volumes"] if each["name"] == f"capsule-{capsule}"]
    return {item["path"]: data[item["key"]] for item in volume["configMap"]["items"]}


def test_a_capsule_given_as_a_map_is_valid(project):
    capsule = scripted("true", capabilities={"resources": {"cgroup_memory_bytes": 4 << 30}}, description="é 🙂 <&>")
    for path, text in mounted(Rendered(capsules={"worker": capsule}), "worker").items():
        project.write(path, text)

    done = project.mur("validate")

    assert done.returncode == 0, done.stderr
    assert yaml.safe_load((project.folder / "murmur.yaml").read_text()) == capsule["manifest"] | {"name": "worker"}


def test_a_capsules_files_arrive_unchanged(tmp_path):
    text = "# {{ .Values }}\r\nname: helper\r\nversion: 1.10\r\n"
    (tmp_path / "murmur.yaml").write_bytes(text.encode())
    files = {"a/prompt.md": "  indented\n---\n\tand 🙂\n\n", "b/prompt.md": "", "prompt.md": "${KEY} $(HOME)"}
    chart = Rendered(
        f"--set-file=capsules.helper.manifest={tmp_path}/murmur.yaml", capsules={"helper": {"files": files}}
    )
    assert mounted(chart, "helper") == files | {"murmur.yaml": text}


@pytest.mark.parametrize("change", [scripted("false"), scripted("true", version="1.0.1")], ids=["file", "manifest"])
def test_a_changed_capsule_rolls_the_deployment(change):
    assert Rendered().pod == Rendered().pod != Rendered(capsules={"worker": change}).pod


@pytest.mark.parametrize("given", [None, "", "fast"])
def test_the_claim_has_the_storage_class_and_outlives_the_release(given):
    claim = Rendered(persistence={"storageClass": given} if given is not None else {}).one("PersistentVolumeClaim")
    assert claim["spec"].get("storageClassName") == given
    assert claim["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


def test_an_existing_claim_takes_the_place_of_the_charts():
    chart = Rendered(persistence={"existingClaim": "theirs"})
    assert not chart.of("PersistentVolumeClaim")
    assert {"name": "data", "persistentVolumeClaim": {"claimName": "theirs"}} in chart.pod["spec"]["volumes"]


def test_the_ingress_opens_only_what_needs_a_token_and_the_cards_name_it():
    chart = Rendered(**OPTIONS)
    spec = chart.one("Ingress")["spec"]
    assert [path["path"] for rule in spec["rules"] for path in rule["http"]["paths"]] == ["/capsules", "/records"]
    assert spec["tls"] == [{"hosts": ["agents.example.test"], "secretName": "certificate"}]
    assert "--public-url=https://agents.example.test" in chart.container["args"]


@pytest.mark.parametrize(
    ("values", "endpoint"),
    [
        ({}, None),
        ({"collector": {"endpoint": "https://otlp.example.test"}}, "https://otlp.example.test"),
        (OPTIONS, "http://team-murmur-tempo:4318"),
    ],
)
def test_spans_go_where_the_values_say(values, endpoint):
    assert Rendered(**values).env.get("OTEL_EXPORTER_OTLP_ENDPOINT") == endpoint


@pytest.mark.parametrize("name", ["tempo", "grafana"])
def test_the_stack_is_that_of_compose(name):
    service = yaml.safe_load((ROOT / "compose" / "compose.yaml").read_text())["services"][name]
    chart = Rendered(**OPTIONS)
    pod = chart.one("Deployment", "stack")["spec"]["template"]["spec"]
    (container,) = [each for each in pod["containers"] if each["name"] == name]
    config = chart.one("ConfigMap", "stack")["data"]

    assert service["image"].endswith(f":-{container['image']}}}")
    assert container.get("args") == service.get("command")
    env = {each["name"]: each["value"] for each in container.get("env", [])}
    assert env.pop("GF_SERVER_HTTP_ADDR", None) == ("127.0.0.1" if name == "grafana" else None)
    assert env == service.get("environment", {})
    binds = [volume.split(":") for volume in service["volumes"] if volume.startswith("./")]
    files = {each["mountPath"]: config[each["subPath"]] for each in container["volumeMounts"] if "subPath" in each}
    assert files == {target: Path(ROOT, "compose", source).read_text() for source, target, _ in binds}


def test_the_longest_names_fit():
    name = "c" * 55
    chart = Rendered(release="r" * 53, capsules={name: scripted("true")}, **OPTIONS)
    names = [each["metadata"]["name"] for each in (*chart.of("Service"), *chart.of("Namespace"))]
    names += [volume["name"] for spec in chart.pod_specs for volume in spec["volumes"]]
    assert max(map(len, names)) <= 63


def test_the_notes_give_each_capsules_address_and_say_what_an_open_network_means():
    done = helm(*INSTALL, **OPTIONS, sandbox={"networkLock": False})
    notes = done.stdout.partition("NOTES:")[2]
    assert "https://agents.example.test/capsules/worker/" in notes, done.stderr
    assert "The network lock is off" in notes


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"image": None}, "set image.repository"),
        ({"sandbox": None}, "set sandbox.image"),
        ({"tokensSecret": None}, "set tokensSecret"),
        ({"capsules": None}, "set capsules"),
        ({"image": {"repository": "registry.example.test:5000/mur:1"}}, "put that in image.tag"),
        ({"image": {"tag": "sha256:0a"}}, "tag"),
        ({"ingress": {"enabled": True, "host": "https://agents.example.test"}}, "host"),
        ({"persistence": {"size": "10GB"}}, "size"),
        ({"replicas": 2}, "more than one replica, or autoscaling, needs a database"),
        ({"autoscaling": {"enabled": True}}, "needs a database"),
        ({"persistence": {"mode": "shared"}}, "persistence.mode shared needs a database"),
        ({"replicas": 0}, "replicas"),
        (DATABASE | {"replicas": 2}, "set persistence.mode"),
        (REPLICATED | {"bucket": None}, "set bucket.url"),
        (REPLICATED | {"sealKeySecret": None}, "set sealKeySecret"),
        (REPLICATED | {"autoscaling": {"enabled": True, "maxReplicas": 1}}, "minReplicas is above"),
        ({"bucket": {"secret": "s3"}}, "needs bucket.url"),
        ({"bucket": {"url": "records"}}, "url"),
        ({"database": {"url": "postgresql://in:the@clear"}}, "url"),
        ({"serve": {"images": ["python:3.12"]}}, "set serve.sandboxes"),
        ({"sandbox": {"networklock": False}}, "networklock"),
        ({"sandbox": {"networkLock": "false"}}, "networkLock"),
        ({"sandbox": {"namespace": "agents"}}, "must not be the release's own"),
        ({"serve": {"maxSessions": 0}}, "maxSessions"),
        ({"serve": {"warm": -1}}, "warm"),
        ({"keys": {"KEY": "in the clear"}}, "KEY"),
        ({"ingress": {"enabled": True}}, "set ingress.host"),
        ({"collector": {"endpoint": "tempo:4318"}}, "endpoint"),
        ({"collector": {"endpoint": "http://tempo:4318"}} | OPTIONS, "not both"),
        ({"capsules": {"My_Agent": scripted()}}, "My_Agent"),
        ({"capsules": {"worker": {"manifest": "name: other"}}}, "must have the name worker, not other"),
        ({"capsules": {"worker": {"manifest": "./murmur.yaml"}}}, "is not a YAML map"),
        ({"capsules": {"worker": {"files": {"../up": ""}}}}, "../up"),
        ({"capsules": {"worker": {"files": {".env": "KEY=1"}}}}, ".env"),
        ({"capsules": {"worker": {"files": {"murmur.yaml": ""}}}}, "murmur.yaml"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, said):
    done = helm("template", "team", **values)
    assert done.returncode == 1
    assert said in done.stderr


def test_the_manual_names_every_value():
    manual = (ROOT / "docs" / "reference" / "kubernetes.md").read_text()
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    groups = ("image", "serve", "sandbox", "persistence", "service", "ingress", "collector", "stack")
    groups += ("database", "bucket", "disruptionBudget", "autoscaling")
    names = [name for name in values if name not in groups] + [name for group in groups for name in values[group]]
    assert [name for name in names if f"{name}`" not in manual and f".{name}." not in manual] == []
