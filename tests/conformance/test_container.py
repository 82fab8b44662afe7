"""The Dockerfile and the compose file, as far as they can be checked with no container engine."""

import json
import os

import pytest

from tests.support import dockerfile
from tests.support.debian_root import container
from tests.support.server import MODELS, ROOT, Server
from tests.support.tools import find_tool, output_of

REQUEST = {"prompt": "Hello", "max_tokens": 8, "temperature": 0}


@pytest.fixture
def services(tmp_path):
    """As Compose reads them, which takes no engine: the socket that it is given does not exist."""
    compose = find_tool("docker-compose", "conda-forge's docker-compose")
    env = {"HOME": tmp_path, "DOCKER_HOST": f"unix://{tmp_path}/none", "MODEL": "/mnt"}
    words = "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"
    config = output_of(compose, *words, cwd=ROOT, env=env | {"SLUICE_API_KEY": "the-key"})
    return json.loads(config)["services"]


def test_hadolint_finds_nothing():
    hadolint = find_tool("hadolint", "hadolint")
    assert output_of(hadolint, "--failure-threshold", "style", ROOT / "Dockerfile") == ""


def test_the_cuda_image_has_the_steps_of_the_one_that_is_replayed():
    stages = dockerfile.stages()
    assert repr(stages["cuda"][1]).replace("cuda-build", "cpu-build") == repr(stages["cpu"][1])


def test_compose_builds_real_targets_and_publishes_on_loopback(services):
    assert set(services) == {"cpu", "cuda"}
    for service in services.values():
        steps = dict(dockerfile.stages()[service["build"]["target"]][1])
        published = {(port["host_ip"], str(port["target"])) for port in service["ports"]}
        assert published == {("127.0.0.1", port) for port in steps["EXPOSE"].split()}


def test_the_cpu_image_serves_as_compose_runs_it(services):
    image, service = dockerfile.build("cpu"), services["cpu"]
    variables = [f"{name}={value}" for name, value in service["environment"].items() if value]
    argv = ["env", *variables, *image.entrypoint, *service["command"]]
    with container(image, argv, [(MODELS / "llama", "/mnt", "ro")]) as server:
        assert server.wait_until_ready() == "0.0.0.0"
        assert server.uid() == 10001
        _, *healthcheck = service["healthcheck"]["test"]
        server.in_network(*healthcheck)
        assert "error" in server.complete(REQUEST)
        reply = server.complete(REQUEST, "--oauth2-bearer", "the-key")
        assert server.stop() == 0
    with Server("llama") as built_here:
        assert reply["choices"] == built_here.complete(**REQUEST)["choices"]


def test_its_user_can_write_the_cache_and_it_has_no_compiler(tmp_path):
    check = "touch ~/file && test -x /usr/bin/curl && ! command -v cc && test ! -e /src"
    dockerfile.build("cpu").run(tmp_path / "files", check)
