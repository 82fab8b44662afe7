"""Model downloads, against a mock hub on loopback."""

import json
import os
import pty
import random
import resource
import shutil
import signal
import ssl
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.mock_hub import MODEL, MockHub, blob_hash

PROBE = (Path(os.environ.get("SLUICE_BUILD", "build")) / "tests" / "hub_probe").resolve()
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SMALL = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"",
    "modules.json": b"[]",
    "1_Pooling/config.json": b'{"pooling_mode": "mean"}',
    "chat_template.jinja": b"{{ messages }}",
    "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
}
NEEDED = SMALL | {WEIGHTS: random.Random(0).randbytes(200_000)}
UNWANTED = dict.fromkeys(["pytorch_model.bin", "modeling.py", "consolidated.safetensors"], b"no")


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def index_of(*shards):
    return json.dumps({"weight_map": {f"w{i}": name for i, name in enumerate(shards)}}).encode()


class Client:
    """Runs the downloader with an empty home folder and none of this machine's settings."""

    def __init__(self, hub, home):
        self.home = home
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url + "/"}
        self.cache = home / ".cache/huggingface/hub"
        self.blobs = self.cache / "models--acme--tiny/blobs"

    def start(self, *flags, model=MODEL, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        command = [PROBE, model, *flags]
        return subprocess.Popen(command, cwd=self.home, env=self.env | (env or {}), **options)

    def finish(self, process, status):
        out, self.log = process.communicate(timeout=60)
        assert process.returncode == status, self.log
        return Path(out.strip())

    def get(self, *flags, **options):
        return self.finish(self.start(*flags, **options), 0)

    def error(self, *flags, **options):
        self.finish(self.start(*flags, **options), 1)
        return self.log.splitlines()[-1]

    def python(self, code):
        script = f"from huggingface_hub import *\n{code}"
        env = self.env | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
        return subprocess.check_output([sys.executable, "-c", script], env=env, text=True).split()

    def leave_partial(self, data):
        self.blobs.mkdir(parents=True)
        (self.blobs / f"{blob_hash(WEIGHTS, NEEDED[WEIGHTS])}.incomplete").write_bytes(data)


@pytest.fixture
def hub():
    with closing(MockHub()) as mock:
        mock.push(NEEDED | UNWANTED)
        yield mock


@pytest.fixture
def client(hub, tmp_path):
    return Client(hub, tmp_path)


@pytest.mark.parametrize("redirects", [True, False])
def test_downloads_only_what_is_needed_and_only_once(hub, client, redirects):
    hub.redirects = redirects
    folder = client.get()
    assert folder == client.cache / "models--acme--tiny/snapshots" / hub.refs["main"]
    assert contents(folder) == NEEDED
    assert "downloading model.safetensors (200.0 kB)" in client.log
    assert "\r" not in client.log

    hub.seen.clear()
    assert client.get() == client.get("--revision", hub.refs["main"]) == folder
    assert hub.seen == []


def test_dummy_weights_are_not_downloaded(client):
    assert contents(client.get("--no-weights")) == SMALL
    assert contents(client.get()) == NEEDED


def test_shards_come_from_the_index(hub, client):
    shards = {"a.safetensors": b"first", "sub/b.safetensors": b"second"}
    files = SMALL | shards | {INDEX: index_of(*shards, *shards)}
    hub.push(files | UNWANTED)
    folder = client.get()
    assert contents(folder) == files

    (folder / "a.safetensors").resolve().unlink()
    assert "a.safetensors of revision main" in client.error(env={"HF_HUB_OFFLINE": "1"})
    assert contents(client.get()) == files


def test_naming_a_revision_updates_it(hub, client):
    old = client.get()
    hub.push(NEEDED | {"config.json": b"{}"})
    assert client.get() == old
    new = client.get("--revision", "main")
    assert (new / "config.json").read_bytes() == b"{}"
    assert client.get() == new
    assert len(hub.downloads(WEIGHTS)) == 1

    commit = hub.push(NEEDED, "refs/pr/1")
    assert client.get("--revision", "refs/pr/1").name == commit
    assert client.get("--revision", "refs/pr/1", env={"HF_HUB_OFFLINE": "1"}).name == commit


def test_a_failed_update_leaves_the_old_version(hub, client):
    old = client.get()
    hub.push(NEEDED | {WEIGHTS: b"newer"})
    hub.faults[WEIGHTS].append("403")
    assert "answered 403" in client.error("--revision", "main")
    assert client.get() == old

    hub.refs.clear()
    assert client.get("--revision", "main") == old
    assert "using the cached copy" in client.log


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        (["cut", "cut"], [None, "bytes=100000-", "bytes=150000-"]),
        (["stall"], [None, "bytes=100000-"]),
        (["503", "429"], [None, None, None]),
        (["cut", "ignore-range"], [None, "bytes=100000-"]),
        (["cut", "wrong-range"], [None, "bytes=100000-", None]),
        (["cut", "416"], [None, "bytes=100000-", None]),
        (["corrupt"], [None, None]),
    ],
)
def test_recovers(hub, client, faults, ranges):
    hub.faults[WEIGHTS].extend(faults)
    assert contents(client.get(env={"HF_HUB_DOWNLOAD_TIMEOUT": "2"})) == NEEDED
    assert [seen.range for seen in hub.downloads(WEIGHTS)] == ranges
    assert "secret" not in client.log


def test_retries_go_on_while_there_is_progress(hub, client):
    hub.faults[WEIGHTS].extend(["cut"] * 7)
    assert contents(client.get()) == NEEDED


def test_retries_end(hub, client):
    hub.faults[WEIGHTS].extend(["500"] * 100)
    assert "status 500; check the network" in client.error()


@pytest.mark.parametrize(
    ("left", "ranges"),
    [
        (NEEDED[WEIGHTS][:1000], ["bytes=1000-"]),
        (b"x" * 1000, ["bytes=1000-", None]),
        (NEEDED[WEIGHTS], []),
        (NEEDED[WEIGHTS] + b"x", [None]),
    ],
    ids=["good", "damaged", "whole", "too-long"],
)
def test_takes_up_an_earlier_run(hub, client, left, ranges):
    client.leave_partial(left)
    assert contents(client.get()) == NEEDED
    assert [seen.range for seen in hub.downloads(WEIGHTS)] == ranges


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
@pytest.mark.parametrize(("fault", "cause"), [("corrupt", "its hash"), ("too-long", "is longer")])
def test_damaged_files_never_enter_the_cache(hub, client, name, fault, cause):
    hub.faults[name].extend([fault] * 2)
    message = client.error()
    assert name in message and cause in message
    assert not (client.blobs / blob_hash(name, NEEDED[name])).exists()


def test_a_second_process_waits_and_takes_over_from_a_killed_one(hub, client):
    hub.faults[WEIGHTS].append("stall")
    first = client.start()
    assert hub.stalled.wait(30)
    second = client.start()
    assert "waiting for another process" in second.stderr.readline()
    first.kill()
    client.finish(first, -signal.SIGKILL)
    assert contents(client.finish(second, 0)) == NEEDED


def test_concurrent_processes_download_each_file_once(hub, client):
    for process in [client.start() for _ in range(4)]:
        assert contents(client.finish(process, 0)) == NEEDED
    assert len(hub.downloads(WEIGHTS)) == len(hub.downloads("config.json")) == 1


def test_a_terminal_gets_a_redrawn_line(hub, client):
    hub.faults[WEIGHTS].append("slow")
    ours, theirs = pty.openpty()
    client.get(stderr=theirs)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"\r\x1b[K\x1b[?7lmodel.safetensors: " in terminal.read(4096)


def test_the_token_goes_to_the_hub_and_nowhere_else(hub, client):
    hub.token = "hf_right"
    assert "is gated" in client.error() and "set HF_TOKEN" in client.log
    assert "check that HF_TOKEN is valid" in client.error(env={"HF_TOKEN": "hf_wrong"})

    hub.seen.clear()
    client.cache.mkdir(parents=True)
    (client.cache.parent / "token").write_text("hf_right\n")
    assert contents(client.get()) == NEEDED
    assert {(seen.storage, seen.token) for seen in hub.seen} == {(False, "hf_right"), (True, None)}
    assert "hf_right" not in client.log


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (SMALL | {"pytorch_model.bin": b""}, "only pickled weights"),
        (SMALL | {"q4.gguf": b""}, "only GGUF weights; add a tag such as :Q4_K_M"),
        ({"config.json": b"", WEIGHTS: b""}, "has no tokenizer.json"),
        ({WEIGHTS: b""}, "has no config.json"),
        (SMALL | {INDEX: b"[]"}, "not a JSON object with a weight_map"),
        (SMALL | {INDEX: index_of("a.safetensors")}, "has no a.safetensors"),
        (SMALL | {INDEX: index_of("a.bin"), "a.bin": b""}, "not a .safetensors file"),
        (SMALL | {INDEX: index_of("../a.safetensors")}, "in the model's folder"),
    ],
)
def test_unservable_models(hub, client, files, cause):
    hub.push(files)
    assert cause in client.error()
    assert not any(seen.storage for seen in hub.seen)


GGUFS = {
    name: name.encode()
    for name in [
        *[f"tiny-{tag}.gguf" for tag in ["BF16", "F16", "Q4_K_M", "UD-Q4_K_M", "Q6_K", "Q6_K_L"]],
        *["mmproj-F16.gguf", "old/tiny.q8_0.gguf", "a-Q5_0.gguf", "b-Q5_0.gguf"],
        *[f"tiny-{tag}-0000{part}-of-00002.gguf" for tag in ["Q6_K", "F32"] for part in (1, 2)],
    ]
}


def test_a_tag_or_a_path_chooses_one_gguf_file(hub, client):
    snapshot = client.cache / "models--acme--tiny/snapshots" / hub.push(GGUFS)
    chosen = {
        ":UD-Q4_K_M": "tiny-UD-Q4_K_M.gguf",
        ":q4_k_m": "tiny-Q4_K_M.gguf",
        ":F16": "tiny-F16.gguf",
        ":Q6_K": "tiny-Q6_K.gguf",
        ":Q8_0": "old/tiny.q8_0.gguf",
        ":a-Q5_0.gguf": "a-Q5_0.gguf",
        "/old/tiny.q8_0.gguf": "old/tiny.q8_0.gguf",
    }
    for choice, name in chosen.items():
        assert client.get(model=MODEL + choice) == snapshot / name
    assert contents(snapshot) == {name: GGUFS[name] for name in chosen.values()}

    hub.seen.clear()
    for choice, name in chosen.items():
        assert client.get(model=MODEL + choice) == snapshot / name
    assert hub.seen == []
    assert "BF16 of revision main is not in" in client.error(
        model=f"{MODEL}:BF16", env={"HF_HUB_OFFLINE": "1"}
    )

    hub.push({"tiny-F16.gguf": b"newer"})
    assert client.get("--revision", "main", model=f"{MODEL}:F16").read_bytes() == b"newer"


def test_a_tag_that_chooses_no_single_gguf_file(hub, client):
    assert "has no GGUF file for Q4_0, nor any other" in client.error(model=f"{MODEL}:Q4_0")
    hub.push(GGUFS)
    assert "for Q4_K, only a-Q5_0.gguf, b-Q5_0.gguf," in client.error(model=f"{MODEL}:Q4_K")
    assert client.error(model=f"{MODEL}:Q5_0").endswith("in its place: a-Q5_0.gguf, b-Q5_0.gguf")
    assert "one part of a split model" in client.error(model=f"{MODEL}:F32")
    assert not any("/resolve/" in seen.path for seen in hub.seen)


def test_names_from_the_server_stay_inside_the_cache(hub, client):
    hub.push(NEEDED | {"additional_chat_templates/../../../../../out.jinja": b""})
    assert contents(client.get()) == NEEDED
    assert not list(client.home.rglob("out.jinja"))

    hub.push(NEEDED)
    hub.lies = {"X-Linked-Etag": '"../../out"'}
    assert "no hash and size" in client.error("--revision", "main")
    hub.commits["../out"], hub.refs["odd"] = NEEDED, "../out"
    assert "no list of files" in client.error("--revision", "odd")


def test_folders_and_mistyped_names(hub, client):
    (client.home / "local/model").mkdir(parents=True)
    (client.home / "model.gguf").touch()
    assert client.get(model="local/model") == Path("local/model")
    assert client.get(model="model.gguf") == Path("model.gguf")
    ggufs = ("missing.gguf", "a/b.gguf", "local/model/a.gguf", "a/b:", "a/b:../c.gguf", "a/b/c:Q")
    for missing in ("./missing", "a/b/c", f"{client.home}/missing", "a--b", "", *ggufs):
        assert "give a model's folder" in client.error(model=missing)
    assert "not a branch" in client.error("--revision", "../x")
    assert "HF_HUB_OFFLINE" in client.error(env={"HF_HUB_OFFLINE": "true"})
    assert "HF_ENDPOINT must be" in client.error(env={"HF_ENDPOINT": client.home.as_uri()})
    assert hub.seen == []

    assert client.error(model="acme/typo").startswith("acme/typo: not a folder, and")
    assert "has no revision v9" in client.error("--revision", "v9")


def test_a_full_disk(hub, client):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert ".incomplete: File too large; set HF_HOME" in client.error(preexec_fn=limit_file_size)
    hub.lies = {"X-Linked-Size": str(10**18)}
    assert "free and needs 1000000000.00 GB" in client.error()


def test_where_the_cache_is(client):
    env = {}
    for name, value, cache in [
        ("XDG_CACHE_HOME", f"{client.home}/xdg", "xdg/huggingface/hub"),
        ("HF_HOME", "~/hf", "hf/hub"),
        ("HF_HUB_CACHE", f"{client.home}/cache", "cache"),
    ]:
        env[name] = value
        assert client.get(env=env).parents[2] == client.home / cache
    assert client.get("--download-dir", "here", env=env).parents[2] == Path("here")


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxies(hub, client, variable):
    # The storage server plays the proxy: it answers for any host.
    env = {variable: hub.storage_url}
    client.get("--no-weights", env=env)
    assert all(seen.storage for seen in hub.seen)
    client.get("--revision", "main", "--no-weights", env=env | {"NO_PROXY": "127.0.0.1"})
    assert not hub.seen[-1].storage


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls(hub, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=mock"
    extra = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command.split() + extra, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    with closing(MockHub(context)) as secure:
        secure.push(NEEDED)
        client = Client(secure, tmp_path)
        assert "set SSL_CERT_FILE" in client.error()
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            folder = client.get("--download-dir", tmp_path / name, env={name: certificate})
            assert contents(folder) == NEEDED
        secure.storage_url = hub.storage_url
        assert "not https" in client.error(env={"SSL_CERT_FILE": certificate})


def test_huggingface_hub_reads_our_cache(hub, client):
    folder = client.get()
    hub.seen.clear()
    path, files, warnings = client.python(
        f"print(hf_hub_download('{MODEL}', '{WEIGHTS}'))\n"
        "scan = scan_cache_dir()\n"
        "print(next(iter(scan.repos)).nb_files, len(scan.warnings))"
    )
    assert (Path(path), int(files), int(warnings)) == (folder / WEIGHTS, len(NEEDED), 0)
    assert hub.downloads(WEIGHTS) == []


def test_we_complete_the_cache_of_huggingface_hub(hub, client):
    names = ["config.json", "tokenizer.json", WEIGHTS]
    client.python(f"for name in {names}: hf_hub_download('{MODEL}', name)")
    assert contents(client.get(env={"HF_HUB_OFFLINE": "1"})).keys() == set(names)
    assert contents(client.get()) == NEEDED
    assert len(hub.downloads(WEIGHTS)) == 1
