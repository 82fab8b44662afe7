"""Installs the Helm chart on a real API server, and runs the binary as its pods describe."""

import base64
import json
import os
import re
import signal
import ssl
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.support.kubernetes import CHART, api_server, free_ports
from tests.support.server import BINARY, MODELS, PATIENCE, Process, Server
from tests.support.tools import output_of

BUILT_IN = "configmap,secret,service,pvc,deployment,pdb,hpa,networkpolicy"
CUSTOM = "leaderworkersets,inferencepools,httproutes,podmonitors"
TINY = {"model": str(MODELS / "llama"), "gpus": 0, "drain": {"delaySeconds": 0}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def extensions(cluster):
    folder = os.environ.get("KUBERNETES_CRDS")
    if not folder:
        pytest.skip(f"set KUBERNETES_CRDS to a folder with the definitions of {CUSTOM}")
    cluster.kubectl("create", "--filename", folder)
    cluster.kubectl("wait", "--for=condition=Established", "--filename", folder)


class Release:
    """One in a namespace of its own, which admits only pods of the `restricted` standard."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create("Namespace", metadata={"name": namespace, "labels": labels})

    def create(self, kind, *flags, **fields):
        manifest = {"apiVersion": "v1", "kind": kind, **fields}
        words = "create", "-n", self.namespace, "-o", "json", *flags
        return json.loads(self.cluster.kubectl(*words, manifest=manifest))

    def get(self, *what):
        return json.loads(self.cluster.kubectl("get", "-n", self.namespace, "-o", "json", *what))

    def install(self, values, kinds=BUILT_IN, name="chat"):
        """Installs or upgrades. Returns the objects by kind, as the API server holds them."""
        words = "upgrade", "--install", "-n", self.namespace, name, CHART
        self.cluster.helm(*words, values=values)
        # Unlike helm, this fails on a field that the server does not know.
        manifest = self.cluster.helm("get", "manifest", "-n", self.namespace, name)
        items = list(filter(None, yaml.safe_load_all(manifest)))
        everything = {"apiVersion": "v1", "kind": "List", "items": items}
        strictly = "--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict"
        self.cluster.kubectl("apply", *strictly, manifest=everything)
        found = self.get(kinds, "-l", f"app.kubernetes.io/instance={name}")["items"]
        assert len(found) == len(items)
        return {item["kind"]: item for item in found}

    def admit(self, template):
        metadata = template["metadata"] | {"name": "pod"}
        return self.create("Pod", "--dry-run=server", metadata=metadata, spec=template["spec"])

    def secret(self, name):
        data = self.get("secret", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def prepare(self, template, folder):
        """Does the kubelet's part, under `folder`. Returns the container's flags and variables."""
        spec = self.admit(template)["spec"]
        [container] = spec["containers"]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        mounted = re.compile(rf"(?<!\S)({'|'.join(mounts.values())})(?=/|$)")

        def moved(text):
            return text if text == TINY["model"] else mounted.sub(rf"{folder}\1", text)

        for volume in spec["volumes"]:
            path, files = Path(moved(mounts[volume["name"]])), {}
            path.mkdir(parents=True, exist_ok=True)
            if "secret" in volume:
                files = self.secret(volume["secret"]["secretName"])
            elif "configMap" in volume:
                [(name, text)] = self.get("cm", volume["configMap"]["name"])["data"].items()
                files = {name: re.sub(r"(?<=: )/.*", lambda path: moved(path[0]), text)}
            for name, text in files.items():
                (path / name).write_text(text)

        env = {}
        for variable in container["env"]:
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                env[variable["name"]] = self.secret(source["name"])[source["key"]]
            else:
                env[variable["name"]] = moved(variable["value"])
        # The log is read as text here, and nothing listens beyond loopback.
        return [*map(moved, container["args"]), "--host", "127.0.0.1", "--log-format", "text"], env


@pytest.fixture
def release(cluster, request):
    return Release(cluster, request.node.name.replace("_", "-")[:50].strip("-"))


def selects(labels, template):
    return labels.items() <= template["metadata"]["labels"].items()


def config_of(objects):
    return yaml.safe_load(objects["ConfigMap"]["data"]["sluice.yaml"])


def test_it_passes_lint_and_names_this_version(cluster):
    cluster.helm("lint", "--strict", CHART)
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert version in output_of(BINARY, "--version").split()


def test_defaults(release):
    objects = release.install({}, name="a-release.whose-name-is-as-long-as-helm-lets-a-name-b")
    assert set(objects) == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service"}
    template = objects["Deployment"]["spec"]["template"]
    pod, config = release.admit(template)["spec"], config_of(objects)
    assert pod["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert pod["containers"][0]["image"].endswith("-cuda") and config["device"] == "cuda"
    drain = config["shutdown-delay"] + config["shutdown-timeout"]
    assert pod["terminationGracePeriodSeconds"] > drain
    assert selects(objects["Service"]["spec"]["selector"], template)
    assert selects(objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"], template)

    template["spec"]["securityContext"]["runAsUser"] = 0
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        release.admit(template)


def test_an_upgrade_rolls_pods_and_leaves_scale_and_cache_alone(release):
    values = {
        "autoscaling": {"enabled": True},
        "cache": {"size": "100Gi"},
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    }
    before = release.install(values)
    target = before["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    scale = "scale", "-n", release.namespace, target["kind"], target["name"], "--replicas=3"
    release.cluster.kubectl(*scale)

    after = release.install(values | {"config": {"max_num_queued_tokens": 20_000_000}})
    assert "max-num-queued-tokens: 20000000\n" in after["ConfigMap"]["data"]["sluice.yaml"]
    old, new = before["Deployment"]["spec"], after["Deployment"]["spec"]
    assert new["replicas"] == 3
    assert new["template"]["metadata"] != old["template"]["metadata"]
    assert new["template"]["spec"]["nodeSelector"] == values["nodeSelector"]

    release.cluster.helm("uninstall", "-n", release.namespace, "chat")
    [claim] = release.get(BUILT_IN)["items"]
    volume = {"name": "cache", "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}}
    assert volume in new["template"]["spec"]["volumes"]


def test_a_pod_serves_with_its_secrets_and_passes_its_probes(release, tmp_path):
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=pod -addext subjectAltName=IP:127.0.0.1"
    output_of("openssl", *request.split(), "-out", certificate, "-keyout", key)
    secrets = {
        "apiKeys": {"keys": "first-key\nsecond-key\n"},
        "huggingFace": {"token": "hf_example"},
        "tls": {path.name: path.read_text() for path in (certificate, key)},
    }
    for name, data in secrets.items():
        release.create("Secret", metadata={"name": name.lower()}, stringData=data)
    names = {name: name.lower() for name in secrets}
    objects = release.install(TINY | {"secrets": names, "autoscaling": {"enabled": True}})
    template = objects["Deployment"]["spec"]["template"]
    flags, env = release.prepare(template, tmp_path)
    assert env["HF_TOKEN"] == "hf_example"

    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
    client = urllib.request.build_opener(https, urllib.request.ProxyHandler({}))
    with Process(config_of(objects)["model"], *flags, env=env) as pod:
        address = pod.wait_for_log(r"serving .* at https://(\S+)")[1]

        def get(path, scheme="https", **headers):
            request = urllib.request.Request(f"{scheme}://{address}{path}", headers=headers)
            with client.open(request, timeout=PATIENCE) as reply:
                return reply.read().decode()

        for kind in "livenessProbe", "readinessProbe":
            probe = template["spec"]["containers"][0][kind]["httpGet"]
            get(probe["path"], probe["scheme"].lower())
        [metric] = objects["HorizontalPodAutoscaler"]["spec"]["metrics"]
        assert f"# TYPE {metric['pods']['metric']['name']} gauge" in get("/metrics")
        assert TINY["model"] in get("/v1/models", Authorization="Bearer second-key")
        with pytest.raises(urllib.error.HTTPError, match="401"):
            get("/v1/models")
        pod.process.send_signal(signal.SIGTERM)
        assert pod.process.wait(PATIENCE) == 0


def test_traffic_and_scrapes_reach_only_leaders(release, extensions):
    pool = {"enabled": True, "endpointPicker": {"service": "picker"}, "gateways": [{"name": "gw"}]}
    on = {"enabled": True}
    values = {"hosts": 2, "gpus": 8, "inferencePool": pool, "podMonitor": on, "autoscaling": on}
    objects = release.install(values, f"{BUILT_IN},{CUSTOM}")
    config = config_of(objects)
    assert (config["tensor-parallel-size"], config["pipeline-parallel-size"]) == (8, 2)
    specs = {kind: item.get("spec") for kind, item in objects.items()}
    group = specs["LeaderWorkerSet"]["leaderWorkerTemplate"]

    def reached(labels):
        return [role for role in ("leader", "worker") if selects(labels, group[f"{role}Template"])]

    assert reached(specs["Service"]["selector"]) == ["leader"]
    assert reached(specs["InferencePool"]["selector"]["matchLabels"]) == ["leader"]
    assert reached(specs["PodMonitor"]["selector"]["matchLabels"]) == ["leader"]
    assert reached(specs["PodDisruptionBudget"]["selector"]["matchLabels"]) == ["leader", "worker"]
    assert reached(specs["NetworkPolicy"]["podSelector"]["matchLabels"]) == ["leader", "worker"]
    [backend] = specs["HTTPRoute"]["rules"][0]["backendRefs"]
    for reference in backend, specs["HorizontalPodAutoscaler"]["scaleTargetRef"]:
        assert objects[reference["kind"]]["metadata"]["name"] == reference["name"]
    assert release.install(values, f"{BUILT_IN},{CUSTOM}")["Secret"] == objects["Secret"]


@pytest.mark.grpc
def test_the_pods_of_a_group_serve_one_model(release, extensions, tmp_path):
    values = TINY | {"hosts": 2, "config": {"master-port": free_ports(1)[0]}}
    objects = release.install(values, f"{BUILT_IN},{CUSTOM}")
    group = objects["LeaderWorkerSet"]["spec"]["leaderWorkerTemplate"]

    def start(kind, role, index):
        flags, env = release.prepare(group[f"{role}Template"], tmp_path / role)
        assert len(env["SLUICE_CLUSTER_TOKEN"]) >= 32
        env |= {"LWS_GROUP_SIZE": str(group["size"]), "LWS_WORKER_INDEX": str(index)}
        return kind(TINY["model"], *flags, env=env | {"LWS_LEADER_ADDRESS": "127.0.0.1"})

    request = {"prompt": "Hello", "max_tokens": 8, "temperature": 0}
    with start(Process, "worker", 1) as worker:
        with start(Server, "leader", 0) as leader, Server("llama") as alone:
            assert leader.complete(**request)["choices"] == alone.complete(**request)["choices"]
        assert worker.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    "values, message",
    [
        ({"replica": 2}, "replica"),
        ({"hosts": 0}, "hosts"),
        ({"config": {"api_key": "secret"}}, "set secrets.apiKeys"),
        ({"config": {"shutdown-timeout": 600}}, "set drain.timeoutSeconds"),
        (
            {"gpus": 4, "config": {"tensor-parallel-size": 2}},
            "2 ranks, but hosts is 1 and gpus is 4",
        ),
        ({"inferencePool": {"enabled": True}}, "endpointPicker.service"),
        ({"inferencePool": {"enabled": True}, "secrets": {"tls": "tls"}}, "end TLS at the gateway"),
    ],
)
def test_bad_values_are_refused_by_name(cluster, values, message):
    with pytest.raises(AssertionError, match=message):
        cluster.helm("template", CHART, values=values)
