"""API keys, what each key may use, TLS and CORS."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess

import grpc
import openai
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from tests.support.server import PATIENCE, Process, Reply, Server, refusal, wait_for

Code = grpc.StatusCode
COMPLETIONS = "/v1/completions"
SHORT = {"prompt": [5, 6], "max_tokens": 2, "ignore_eos": True}
ENDLESS = SHORT | {"max_tokens": 130_000}
ALICE, BOB, CAROL = "sk-alice-8f3a", "sk-bob-77c1", "sk-carol-02de"
APP = "https://app.example"
DIRECT = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def call(channel, method, key=None, request=b""):
    """The outcome of one call, as a grpc.Call."""
    metadata = bearer(key).items() if key else ()
    replies = channel.unary_stream(f"/sluice.v1.Inference/{method}")(
        request, metadata=tuple(metadata), timeout=PATIENCE
    )
    with contextlib.suppress(grpc.RpcError):
        list(replies)
    return replies


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "clés d'API"
    file.write_bytes(f"\ufeff{BOB}\r\n\r\n# Carol's\r\n  {CAROL} \r\n{ALICE}".encode())
    flags = ["--api-key", ALICE, "--api-key-file", file, "--log-level", "debug"]
    flags += ["--allowed-origins", json.dumps([f"{APP}/", "http://[::1]:3000"])]
    flags += ["--allowed-methods", "GET", "POST", "--allowed-headers", "Authorization"]
    with Server("llama", *flags, env=os.environ | {"VLLM_API_KEY": "overruled"}) as running:
        yield running


def test_every_route_but_the_probes_needs_a_key(keyed):
    routes = [("POST", path) for path in (COMPLETIONS, "/v1/chat/completions", "/tokenize")]
    routes += [("POST", "/detokenize"), ("POST", "/health"), ("OPTIONS", COMPLETIONS)]
    paths = ("/v1/models", "/v1/models/x", "/tokenizer_info", "/version", "/health/../version")
    for method, path in routes + [("GET", path) for path in paths]:
        reply = keyed.request(method, path, SHORT if method == "POST" else None)
        assert reply.error(401)["code"] == "invalid_api_key", path
        assert reply.headers["www-authenticate"] == "Bearer"
    for path in ("/health", "/live", "/ready", "/metrics"):
        assert keyed.get(path).status == 200


def test_ways_to_send_a_key(keyed):
    good = [bearer(ALICE), bearer(BOB), {"Authorization": f"bEARER  {CAROL}"}]
    good += [{"X-Api-Key": BOB}, bearer("placeholder") | {"X-Api-Key": BOB}]
    bad = [bearer(key) for key in ("", ALICE[:-1], ALICE + "x", ALICE.upper(), "overruled", "#")]
    bad += [{"Authorization": ALICE}, {"Authorization": f"Basic {ALICE}"}, {"X-Api-Key": ""}]
    statuses = [keyed.post(COMPLETIONS, SHORT, headers).status for headers in good + bad]
    assert statuses == [200] * len(good) + [401] * len(bad)

    assert keyed.client.with_options(api_key=ALICE).models.list().data
    with pytest.raises(openai.AuthenticationError):
        keyed.client.models.list()


def test_a_stranger_is_refused_before_its_body(keyed):
    with keyed.socket() as connection:
        connection.sendall(
            b"POST /tokenize HTTP/1.1\r\nContent-Length: 9999999\r\nExpect: 100-continue\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 401"
    keyed.post(COMPLETIONS, b" " * 4_000_000).error(401)
    keyed.request("GET", "/health", b" " * 100_000).error(413)


def test_the_log_has_no_keys_no_prompts_and_no_forged_lines(keyed):
    body = SHORT | {"prompt": "my private words"}
    assert keyed.post(COMPLETIONS, body, bearer(BOB)).status == 200
    keyed.post(COMPLETIONS, body, bearer("sk-mistyped")).error(401)
    keyed.request("GET", f"/v1/models?key={ALICE}").error(401)
    headers = bearer(BOB) | {"X-Request-Id": "the-last"}
    forged = keyed.request("GET", "/x%0d%0aForged:%20yes", headers=headers)
    assert (forged.status, forged.headers["forged"]) == (404, None)
    keyed.wait_for_log("the-last")
    assert "key-2" in keyed.log()
    for secret in ("sk-", "private", "\nForged"):
        assert secret not in keyed.log()


def test_keys_and_salts_share_no_cache(keyed):
    def cached(key, **fields):
        body = SHORT | {"prompt": list(range(10, 110))} | fields
        usage = keyed.post(COMPLETIONS, body, bearer(key)).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] > 0

    for key, salt in [(ALICE, None), (BOB, None), (BOB, "s"), (ALICE, "s"), (ALICE, "1 s")]:
        assert [cached(key, cache_salt=salt) for _ in range(2)] == [False, True]


def test_a_key_cannot_put_itself_first(keyed):
    reply = keyed.post(COMPLETIONS, SHORT | {"priority": -1}, bearer(BOB))
    assert reply.error(400)["param"] == "priority"
    assert keyed.post(COMPLETIONS, SHORT | {"priority": 1}, bearer(BOB)).status == 200


@pytest.mark.grpc
def test_every_grpc_method_but_health_needs_a_key(keyed, pb):
    with grpc.insecure_channel(keyed.grpc_address, DIRECT) as channel:
        for method in pb.DESCRIPTOR.services_by_name["Inference"].methods:
            codes = [call(channel, method.name, key).code() for key in (None, "wrong", BOB)]
            assert codes[:2] == [Code.UNAUTHENTICATED] * 2
            assert codes[2] in (Code.OK, Code.INVALID_ARGUMENT)
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING

        def services(*metadata):
            question = reflection_pb2.ServerReflectionRequest(list_services="")
            stub = reflection_pb2_grpc.ServerReflectionStub(channel)
            return str(list(stub.ServerReflectionInfo(iter([question]), metadata=metadata)))

        assert "sluice.v1.Inference" in services(("x-api-key", BOB))
        with pytest.raises(grpc.RpcError):
            services()


@pytest.mark.grpc
def test_a_key_has_one_cache_on_both_protocols(keyed, generated, pb):
    prompt = list(range(200, 300))
    assert keyed.post(COMPLETIONS, SHORT | {"prompt": prompt}, bearer(CAROL)).status == 200
    request = pb.GenerateRequest(prompt={"token_ids": {"ids": prompt}}, sampling={"max_tokens": 1})
    with grpc.insecure_channel(keyed.grpc_address, DIRECT) as channel:
        generate = generated.InferenceStub(channel).Generate
        replies = [generate(request, metadata=tuple(bearer(key).items())) for key in (ALICE, CAROL)]
    assert [reply.usage.cached_tokens > 0 for reply in replies] == [False, True]


@pytest.mark.parametrize("variable", ["SLUICE_API_KEY", "VLLM_API_KEY"])
def test_a_key_from_the_environment_can_guard_metrics(variable):
    environment = os.environ | {"SLUICE_API_KEY": "", variable: f"{ALICE}\n"}
    flags = ["--api-key-for-metrics", "--max-requests-per-minute-per-key", 1]
    with Server("llama", *flags, env=environment) as server:
        server.get("/metrics").error(401)
        for _ in range(3):
            assert server.request("GET", "/metrics", headers=bearer(ALICE)).status == 200


def test_bad_settings_stop_the_start_without_quoting_a_key(tmp_path):
    (tmp_path / "empty").write_text("# none yet\n")
    (tmp_path / "spaced").write_text(f"{ALICE}\nbob {BOB}\n")
    for flags, complaint in [
        (["--api-key", f"{ALICE} {BOB}"], "--api-key must be"),
        (["--api-key", ""], "--api-key"),
        (["--api-key-file", ""], "--api-key-file"),
        (["--api-key-file", tmp_path / "empty"], "empty: there is no API key"),
        (["--api-key-file", tmp_path / "spaced"], "spaced:2: a key must be"),
        (["--api-key-file", tmp_path / "absent"], "absent"),
        (["--api-key-for-metrics"], "needs a key"),
        (["--allowed-origins", "app.example"], "like https://example.com"),
        (["--allowed-origins", "*", "--allow-credentials"], "needs named"),
    ]:
        log = refusal("llama", *flags)
        assert complaint in log
        assert "sk-" not in log


def test_an_open_address_with_no_key_is_warned_of(tmp_path):
    def warned(*flags):
        with Process(tmp_path, *flags) as no_model:
            assert no_model.process.wait(PATIENCE) == 1
            return "has no API key" in no_model.log()

    assert warned("--host", "0.0.0.0")
    assert not warned("--host", "0.0.0.0", "--api-key", ALICE)
    assert not warned("--host", "localhost")


def test_each_key_has_its_own_rate():
    with Server("llama", "--api-key", ALICE, BOB, "--max-requests-per-minute-per-key", 1) as server:
        assert server.post(COMPLETIONS, SHORT, bearer(ALICE)).status == 200
        limited = server.post(COMPLETIONS, SHORT, bearer(ALICE))
        assert limited.error(429)["code"] == "rate_limit_exceeded"
        assert 1 < int(limited.headers["retry-after"]) <= 60
        assert server.post(COMPLETIONS, SHORT, bearer(BOB)).status == 200
        if server.grpc_address:
            with grpc.insecure_channel(server.grpc_address, DIRECT) as channel:
                limited = call(channel, "GetModelInfo", BOB)
                assert limited.code() == Code.RESOURCE_EXHAUSTED
                assert int(dict(limited.trailing_metadata())["grpc-retry-pushback-ms"]) > 1000


def begin(server, body, key):
    return contextlib.closing(server.begin("POST", COMPLETIONS, body, bearer(key)))


def test_each_key_has_its_own_concurrency(slow_model):
    flags = ["--api-key", ALICE, BOB, "--max-concurrent-requests-per-key", 1]
    with Server(*slow_model, *flags) as server:
        with begin(server, ENDLESS, ALICE):
            server.wait_for_load(running=1)
            limited = server.post(COMPLETIONS, SHORT, bearer(ALICE))
            assert "1 concurrent" in limited.error(429)["message"]
            for stream in (False, True) * 3:
                body = SHORT | {"stream": stream}
                assert server.post(COMPLETIONS, body, bearer(BOB)).status == 200
            if server.grpc_address:
                with grpc.insecure_channel(server.grpc_address, DIRECT) as channel:
                    codes = [call(channel, "GetModelInfo", key).code() for key in (ALICE, BOB, BOB)]
                    assert codes == [Code.RESOURCE_EXHAUSTED, Code.OK, Code.OK]
        server.wait_until_idle()
        assert server.post(COMPLETIONS, SHORT, bearer(ALICE)).status == 200


def test_a_busy_key_neither_fills_the_queue_nor_holds_it_up(slow_model):
    flags = ["--api-key", ALICE, BOB, "--max-num-seqs", 1, "--max-num-queued-reqs", 8]
    with Server(*slow_model, *flags) as server, contextlib.ExitStack() as stack:
        backlog = []
        for waiting in range(5):
            backlog.append(stack.enter_context(begin(server, ENDLESS, ALICE)))
            server.wait_for_load(running=1, waiting=waiting)
        assert "share" in server.post(COMPLETIONS, SHORT, bearer(ALICE)).error(429)["message"]

        newcomer = stack.enter_context(begin(server, SHORT, BOB))
        server.wait_for_load(running=1, waiting=5)
        for connection in backlog[:3]:
            connection.close()
        assert newcomer.getresponse().status == 200


def preflight(server, origin, method="POST", headers="authorization, content-type"):
    asked = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": headers}
    return server.request("OPTIONS", COMPLETIONS, headers={"Origin": origin} | asked)


def cors_headers(reply):
    found = {name.lower(): value for name, value in reply.headers.items()}
    return {name: value for name, value in found.items() if name.startswith("access-control-")}


def test_cors_is_off_by_default(server):
    refused = preflight(server, APP)
    assert (refused.status, cors_headers(refused)) == (403, {})
    assert cors_headers(server.post(COMPLETIONS, SHORT, {"Origin": APP})) == {}


def test_cors_lets_in_what_is_listed(keyed):
    for origin in (APP, "http://[::1]:3000"):
        approval = preflight(keyed, origin)
        assert approval.status == 200
        assert approval.headers["access-control-allow-origin"] == origin
        assert approval.headers["access-control-allow-headers"] == "authorization, content-type"
    assert preflight(keyed, APP, method="DELETE").status == 403
    assert preflight(keyed, APP, headers="authorization,x-other").status == 403
    for origin in (f"{APP}.net", "http://app.example", "null"):
        refused = preflight(keyed, origin)
        assert (refused.status, cors_headers(refused)) == (403, {})

    for body, key in [(SHORT, BOB), (SHORT | {"stream": True}, BOB), (SHORT, "wrong")]:
        reply = keyed.post(COMPLETIONS, body, bearer(key) | {"Origin": APP})
        assert reply.headers["access-control-allow-origin"] == APP
        assert reply.headers["vary"] == "Origin"
        assert reply.headers["access-control-allow-credentials"] is None


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """NAME.crt and NAME.key for a ca, a server and a client under it, and a stranger."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command to make certificates")
    folder = tmp_path_factory.mktemp("pki")
    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE"
    for name, options in {
        "ca": "-addext keyUsage=keyCertSign",
        "server": f"{signed} -addext subjectAltName=IP:127.0.0.1",
        "client": signed,
        "stranger": "",
    }.items():
        command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        command += f" -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


class TlsServer(Process):
    def __init__(self, pki, *flags, model=("llama",)):
        super().__init__(*model, *flags, cwd=pki)
        self.pki = pki

    def __enter__(self):
        ready = self.wait_for_log(r"serving .* at https://\S+:(\d+)(?: and grpcs://([\d.:]+))?")
        self.port, self.grpc_address = int(ready[1]), ready[2]
        return self

    def __exit__(self, *_):
        try:
            self.process.send_signal(signal.SIGTERM)
            assert self.process.wait(PATIENCE) == 0
        finally:
            super().__exit__()

    def context(self, identity=None):
        context = ssl.create_default_context(cafile=self.pki / "ca.crt")
        if identity:
            context.load_cert_chain(self.pki / f"{identity}.crt", self.pki / f"{identity}.key")
        return context

    def connect(self, context=None):
        return contextlib.closing(
            http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=PATIENCE, context=context or self.context()
            )
        )

    def get(self, path, context=None):
        """The body, or None if the connection is refused."""
        with self.connect(context) as connection, contextlib.suppress(OSError):
            connection.request("GET", path)
            return connection.getresponse().read()
        return None

    def answers_grpc(self, identity=None):
        files = ["ca.crt", f"{identity}.key", f"{identity}.crt"] if identity else ["ca.crt"]
        credentials = grpc.ssl_channel_credentials(*[(self.pki / f).read_bytes() for f in files])
        with grpc.secure_channel(self.grpc_address, credentials, DIRECT) as channel:
            return call(channel, "GetModelInfo").code() == Code.OK


IDENTITY = ["--ssl-certfile", "server.crt", "--ssl-keyfile", "server.key"]


def test_tls_carries_the_same_replies(pki, server):
    body = SHORT | {"max_tokens": 200, "n": 4, "logprobs": 20, "seed": 1}
    with TlsServer(pki, *IDENTITY) as secure, secure.connect() as connection:

        def post(body, padding=0):
            connection.request("POST", COMPLETIONS, json.dumps(body) + " " * padding)
            return Reply.of(connection.getresponse())

        expected = server.complete(**body)["choices"]
        for padding in (0, 5_000, 3_000_000):
            assert post(body, padding).json()["choices"] == expected
        chunks = [event["choices"][0] for event in post(body | {"stream": True}).events()]
        assert "".join(c["text"] for c in chunks if c["index"] == 0) == expected[0]["text"]

        older = secure.context()
        older.maximum_version = ssl.TLSVersion.TLSv1_2
        assert secure.get("/health", older)
        with socket.create_connection(("127.0.0.1", secure.port), PATIENCE) as plain:
            plain.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            with contextlib.suppress(ConnectionResetError):
                assert not plain.recv(100).startswith(b"HTTP")
        assert post(SHORT).status == 200
        if secure.grpc_address:
            assert secure.answers_grpc()
            with grpc.insecure_channel(secure.grpc_address, DIRECT) as channel:
                assert call(channel, "GetModelInfo").code() == Code.UNAVAILABLE


def test_tls_pipelining_and_blocked_writes_lose_nothing(pki):
    """The first reply is more than the socket holds, and the rest wait behind it."""
    big = json.dumps({"tokens": [300] * 2_000_000}).encode()
    small = json.dumps({"tokens": [300]}).encode().ljust(6000)
    head = b"POST /detokenize HTTP/1.1\r\nContent-Length: %d\r\n\r\n"
    with TlsServer(pki, *IDENTITY) as secure, secure.connect() as connection:
        connection.connect()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        connection.sock.sendall(b"".join(head % len(body) + body for body in (big, small, small)))
        with connection.sock.makefile("rb") as replies:

            def read_text():
                assert replies.readline() == b"HTTP/1.1 200 OK\r\n"
                length = int(http.client.parse_headers(replies)["content-length"])
                return json.loads(replies.read(length))["prompt"]

            whole, piece, again = read_text(), read_text(), read_text()
    assert piece == again
    assert (len(whole), whole.count(piece)) == (2_000_000 * len(piece), 2_000_000)


def test_leaving_a_tls_connection_cancels_its_request(pki, slow_model):
    (pki / "both.pem").write_bytes(
        b"".join((pki / f"server.{kind}").read_bytes() for kind in ("key", "crt")).replace(
            b"\n", b"\r\n"
        )
    )
    with TlsServer(pki, "--ssl-certfile", "both.pem", model=slow_model) as secure:

        def running(count):
            lines = secure.get("/metrics").decode().splitlines()
            line = next(line for line in lines if line.startswith("vllm:num_requests_running"))
            return float(line.split()[-1]) == count

        with secure.connect() as connection:
            connection.request("POST", COMPLETIONS, json.dumps(ENDLESS))
            wait_for(lambda: running(1), "the request to start")
        wait_for(lambda: running(0), "the request to be cancelled")
        assert not secure.grpc_address or secure.answers_grpc()


@pytest.mark.parametrize(("mode", "admitted"), [(1, [None, "client"]), (2, ["client"])])
def test_client_certificates(pki, mode, admitted):
    with TlsServer(pki, *IDENTITY, "--ssl-ca-certs", "ca.crt", "--ssl-cert-reqs", mode) as secure:
        for identity in (None, "stranger", "client"):
            assert bool(secure.get("/version", secure.context(identity))) == (identity in admitted)
            # gRPC's client may keep back a certificate that the server would not accept.
            if secure.grpc_address and (mode, identity) != (1, "stranger"):
                assert secure.answers_grpc(identity) == (identity in admitted)


def test_bad_tls_files_are_named(pki):
    lock = "openssl pkey -in server.key -aes128 -passout pass:word -out locked.key"
    subprocess.run(lock.split(), cwd=pki, check=True)
    certificate = IDENTITY[:2]
    for flags, complaint in [
        (IDENTITY[2:], "need --ssl-certfile"),
        (certificate, "server.crt: no usable PEM private key"),
        ([*certificate, "--ssl-keyfile", "client.key"], "client.key: not the key of"),
        ([*certificate, "--ssl-keyfile", "locked.key"], "locked.key: the key is encrypted"),
        (["--ssl-certfile", "server.key"], "server.key: no usable PEM certificate"),
        ([*IDENTITY, "--ssl-cert-reqs", 2], "needs --ssl-ca-certs"),
        ([*IDENTITY, "--ssl-cert-reqs", 2, "--ssl-ca-certs", "ca.key"], "ca.key: no usable"),
    ]:
        assert complaint in refusal("llama", *flags, cwd=pki)
