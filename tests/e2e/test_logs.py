"""What is logged, in both formats, and that neither a client nor the log's reader can do harm."""

import json
import re
import signal
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from urllib.parse import quote

import grpc
import pytest

from tests.support.server import BINARY, MODELS, PATIENCE, READY, Server, wait_for

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = "00f067aa0ba902b7"
# Each of these ends a line for some reader, moves a terminal's cursor, or ends a JSON string.
FORGERY = 'é\n2030-01-01 error forged\r\x1b[2K\x85\u2028","level":"forged\\'


@pytest.fixture(scope="module")
def logged():
    with Server("llama", "--log-format", "json", "--enable-log-requests") as running:
        yield running


def lines_of(server, request_id):
    """By message, once the request has ended. Every line of the log must be JSON."""

    def lines():
        whole = server.log().rpartition("\n")[0]
        records = map(json.loads, whole.splitlines())
        found = {r["message"]: r for r in records if r.get("request_id") == request_id}
        return found if "request" in found else None

    return wait_for(lines, "the request to be logged")


def test_a_request_is_logged_with_its_ids_and_without_its_prompt(logged):
    headers = {"X-Request-Id": "mine-1", "traceparent": f"00-{TRACE}-{PARENT}-01"}
    body = {"prompt": "a secret", "max_tokens": 3, "ignore_eos": True}
    usage = logged.post("/v1/completions", body, headers).json()["usage"]
    lines = lines_of(logged, "mine-1")
    for line in lines.values():
        age = datetime.now(UTC) - datetime.fromisoformat(line.pop("time"))
        assert timedelta(seconds=-1) < age < timedelta(seconds=PATIENCE)
        assert 0 <= line.pop("seconds") < PATIENCE
    common = {"level": "info", "request_id": "mine-1", "trace_id": TRACE}
    assert lines["request"] == common | {
        "message": "request",
        "protocol": "http",
        "method": "POST",
        "path": "/v1/completions",
        "status": 200,
    }
    assert lines["generation"] == common | {
        "message": "generation",
        "outcome": "done",
        "prompt_tokens": usage["prompt_tokens"],
        "cached_tokens": 0,
        "completion_tokens": 3,
    }
    assert "secret" not in logged.log()


@pytest.mark.grpc
def test_a_grpc_call_is_logged_with_its_ids(logged, generated, pb):
    request = pb.GenerateRequest(prompt={"text": "a"}, sampling={"max_tokens": 1})
    metadata = [("traceparent", f"00-{TRACE}-{PARENT}-01")]
    with grpc.insecure_channel(logged.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = generated.InferenceStub(channel).Generate(request, PATIENCE, metadata)
    line = lines_of(logged, reply.id)["request"]
    expected = {"protocol": "grpc", "method": "Generate", "status": 0, "trace_id": TRACE}
    assert expected.items() <= line.items()
    assert logged.metric("requests_total", "sluice_", protocol="grpc", code=0) == 1


@pytest.mark.parametrize(
    ("traceparent", "trace_id"),
    [
        (f"01-{TRACE}-{PARENT}-00-more", TRACE),
        (f"00-{TRACE}-{PARENT}-00-more", None),
        (f"ff-{TRACE}-{PARENT}-01", None),
        (f"00-{TRACE.upper()}-{PARENT}-01", None),
        (f"00-{'0' * 32}-{PARENT}-01", None),
        (f"00-{TRACE}-{'0' * 16}-01", None),
        (f"00-{TRACE}", None),
    ],
)
def test_only_a_valid_traceparent_is_repeated(logged, traceparent, trace_id):
    reply = logged.request("GET", "/v1/models", headers={"traceparent": traceparent})
    assert lines_of(logged, reply.headers["x-request-id"])["request"].get("trace_id") == trace_id


def test_probes_are_not_logged(logged):
    for path in ("/live", "/ready", "/metrics", "/version"):
        reply = logged.get(path)
    lines_of(logged, reply.headers["x-request-id"])
    assert not re.search("/live|/ready|/metrics", logged.log())


def test_client_text_stays_inside_its_json_field(logged):
    reply = logged.get("/" + quote(FORGERY) + "%ff%c3")
    line = lines_of(logged, reply.headers["x-request-id"])["request"]
    assert (line["level"], line["status"]) == ("info", 404)
    assert line["path"].startswith("/é\n2030-01-01 error forged\r\x1b[2K")
    assert line["path"].endswith('","level":"forged\\\xff\xc3')


def test_client_text_stays_inside_its_text_line(server):
    request_id = server.get("/" + quote(FORGERY)).headers["x-request-id"]
    server.wait_for_log(request_id + ".*\n")
    [line] = [line for line in server.log().splitlines() if "forged" in line]
    assert line.isprintable()
    assert re.fullmatch(
        rf'.* info request request_id={request_id} .* path="/é\\n.*" status=404', line
    )


def test_the_error_that_stops_a_server_is_json_too(tmp_path):
    command = [BINARY, "serve", tmp_path, "--port", "0", "--log-format", "json"]
    result = subprocess.run(command, capture_output=True, timeout=PATIENCE)
    last = json.loads(result.stderr.splitlines()[-1])
    assert (result.returncode, last["level"]) == (1, "error")
    assert str(tmp_path) in last["message"]


def test_the_access_log_can_be_switched_off():
    with Server("llama", "--disable-uvicorn-access-log") as server:
        server.complete([5])
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE) == 0
        assert "request_id" not in server.log()


def test_a_log_that_nobody_reads_stops_neither_requests_nor_shutdown():
    command = [BINARY, "serve", MODELS / "llama", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(next(filter(None, map(READY.search, process.stderr)))[3])
            with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:

                def get(path):
                    connection.request("GET", path)
                    return connection.getresponse().read()

                def has_dropped_lines():
                    for _ in range(200):
                        get("/" + "%01" * 128)
                    return re.search(rb"^sluice_log_lines_dropped.*} [1-9]", get("/metrics"), re.M)

                wait_for(has_dropped_lines, "the log to overflow")
            process.send_signal(signal.SIGTERM)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
