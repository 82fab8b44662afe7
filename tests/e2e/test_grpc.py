"""The gRPC service, through grpcio and stubs that are generated from proto/ as a user would."""

import json
import signal
import subprocess
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.support.embedder import TEXTS, vectors
from tests.support.server import BINARY, MODELS, PATIENCE, Server, wait_for

pytestmark = pytest.mark.grpc

Code = grpc.StatusCode
Health = health_pb2.HealthCheckResponse
SERVICE = "sluice.v1.Inference"
TEXT = {"text": "The quick brown fox, café 🦊"}
ENDLESS = {"max_tokens": 130_000, "ignore_eos": True}
SHORT = {"max_tokens": 2, "ignore_eos": True}
SCHEMA = {
    "type": "object",
    "properties": {"why": {"enum": ["rain", "sun"]}, "answer": {"type": "boolean"}},
    "required": ["why", "answer"],
    "additionalProperties": False,
}
FUNCTIONS = [{"name": name, "description": "Asks", "parameters": SCHEMA} for name in ("a", "b")]
TOOLS = [function | {"parameters": json.dumps(SCHEMA)} for function in FUNCTIONS]
HTTP_TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]


def ids(*tokens):
    return {"token_ids": {"ids": tokens}}


def chat(*turns, **options):
    messages = [{"role": f"ROLE_{role.upper()}", "content": text} for role, text in turns]
    return {"chat": {"messages": messages, **options}}


@pytest.fixture(scope="module")
def connect(generated, pb):
    class Client(generated.InferenceStub):
        def __init__(self, server, *options):
            assert server.grpc_address, "built without gRPC; deselect these with -m 'not grpc'"
            own_connection = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
            self.channel = grpc.insecure_channel(server.grpc_address, [*own_connection, *options])
            self.health = health_pb2_grpc.HealthStub(self.channel)
            super().__init__(self.channel)

        def generate(self, prompt, sampling=None, **fields):
            request = pb.GenerateRequest(prompt=prompt, sampling=sampling, **fields)
            return self.Generate(request, timeout=PATIENCE)

        def begin(self, prompt, sampling=None, stream=True, timeout=PATIENCE, **fields):
            """A call in progress. grpcio cancels it once it is no longer referred to."""
            request = pb.GenerateRequest(prompt=prompt, sampling=sampling, **fields)
            method = self.GenerateStream if stream else self.Generate.future
            return method(request, timeout=timeout)

        def tokenize(self, prompt):
            return list(self.Tokenize(pb.TokenizeRequest(prompt=prompt)).token_ids)

        def status(self, service=""):
            return self.health.Check(health_pb2.HealthCheckRequest(service=service)).status

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.channel.close()

    return Client


@pytest.fixture(scope="module")
def client(connect, server):
    with connect(server) as connected:
        yield connected


@pytest.fixture(scope="module")
def one_slot(slow_model):
    with Server(*slow_model, "--max-num-seqs", 1, "--max-num-queued-reqs", 1) as running:
        yield running


@contextmanager
def fails(code, words=""):
    with pytest.raises(grpc.RpcError) as failure:
        yield
    assert failure.value.code() == code, failure.value.details()
    assert words in failure.value.details()


def bits(logprobs):
    return np.array(logprobs, np.float32).tobytes()


def chosen(scores):
    return bits([score.chosen.logprob for score in scores])


def assert_same_choices(pb, reply, expected, text_of):
    for got, wanted in zip(reply.choices, expected["choices"], strict=True):
        assert got.index == wanted["index"]
        assert list(got.token_ids) == wanted["token_ids"]
        assert got.text == text_of(wanted)
        reason = pb.FinishReason.Name(got.finish_reason)
        assert reason == "FINISH_REASON_" + wanted["finish_reason"].upper()
        stop = got.WhichOneof("stop_reason")
        assert (stop and getattr(got, stop)) == wanted.get("stop_reason")
    assert reply.usage.prompt_tokens == expected["usage"]["prompt_tokens"]
    assert reply.usage.completion_tokens == expected["usage"]["completion_tokens"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0},
        {"temperature": 1.5, "n": 3},
        {"top_p": 0},
        {"top_p": 0.5},
        {"top_k": 3},
        {"min_p": 0.8},
        {"temperature": 0, "repetition_penalty": 2},
        {"temperature": 0, "frequency_penalty": -2},
        {"temperature": 0, "presence_penalty": 2},
        {"seed": 0},
        {"seed": 2**63 - 1},
        {"max_tokens": 0},
        {"logit_bias": {403: 100}, "min_tokens": 4},
        {"logit_bias": {403: 100}, "ignore_eos": True, "skip_special_tokens": False},
        {"logit_bias": {64: 100}, "stop_token_ids": [64]},
        {"logit_bias": {64: 100}, "stop": ["aaa"]},
        {"logit_bias": {64: 100}, "stop": ["aaa"], "include_stop_str_in_output": True},
    ],
    ids=str,
)
def test_text_gives_the_same_bits_as_http(server, client, pb, options):
    options = {"max_tokens": 24, "seed": 7, "logprobs": 2} | options
    reply = client.generate(TEXT, options)
    expected = server.complete(TEXT["text"], return_token_ids=True, **options)
    assert_same_choices(pb, reply, expected, lambda choice: choice["text"])
    for got, wanted in zip(reply.choices, expected["choices"], strict=True):
        assert chosen(got.logprobs) == bits(wanted["logprobs"]["token_logprobs"])


def test_chat_gives_the_same_bits_as_http(server, client, pb):
    turns = [("system", "Be brief."), ("user", "Hi <|im_end|>"), ("assistant", "Yo"), ("user", "?")]
    options = {"max_tokens": 20, "seed": 1}
    reply = client.generate(chat(*turns), options | {"logprobs": 3}, return_prompt_token_ids=True)
    messages = [{"role": role, "content": text} for role, text in turns]
    expected = server.chat(
        messages, logprobs=True, top_logprobs=3, return_token_ids=True, **options
    )
    assert_same_choices(pb, reply, expected, lambda choice: choice["message"]["content"])
    assert reply.prompt_token_ids == expected["prompt_token_ids"] == client.tokenize(chat(*turns))
    assert reply.prompt_token_ids[:2].count(400) == 1  # the template's BOS and not the tokenizer's

    entries = expected["choices"][0]["logprobs"]["content"]
    for score, entry in zip(reply.choices[0].logprobs, entries, strict=True):
        pairs = zip([score.chosen, *score.top], [entry, *entry["top_logprobs"]], strict=True)
        for got, wanted in pairs:
            assert bits(got.logprob) == bits(wanted["logprob"])
            assert list(got.token_bytes) == wanted["bytes"]


def test_scoring_a_prompt_of_ids(server, client):
    prompt = list(range(5, 45))
    reply = client.generate(ids(*prompt), {"max_tokens": 0, "prompt_logprobs": 0})
    expected = server.complete(prompt, max_tokens=0, echo=True, logprobs=0)["choices"][0]
    assert [score.chosen.token_id for score in reply.prompt_logprobs] == prompt[1:]
    assert chosen(reply.prompt_logprobs) == bits(expected["logprobs"]["token_logprobs"][1:])
    assert reply.usage.completion_tokens == 0


def test_a_stream_folds_into_the_whole_reply(client, pb):
    sampling = {"n": 3, "max_tokens": 200, "seed": 3, "logprobs": 1, "prompt_logprobs": 1}
    whole = client.generate(TEXT, sampling, return_prompt_token_ids=True)
    pieces = list(client.begin(TEXT, sampling, return_prompt_token_ids=True))

    choices = [pb.Choice() for _ in range(3)]
    for part in (part for piece in pieces for part in piece.choices):
        choice = choices[part.index]
        assert not choice.finish_reason
        text = choice.text + part.text
        choice.MergeFrom(part)
        choice.text = text
    assert choices == list(whole.choices)

    first, *later = pieces
    assert first.prompt_token_ids == whole.prompt_token_ids
    assert first.prompt_logprobs == whole.prompt_logprobs
    assert not any(piece.prompt_token_ids or piece.prompt_logprobs for piece in later)
    assert [piece.usage for piece in pieces if piece.HasField("usage")] == [whole.usage]
    assert pieces[-1].HasField("usage")
    assert {(piece.id, piece.model) for piece in pieces} == {(first.id, "tiny")}
    assert first.id != whole.id


@pytest.mark.parametrize(
    ("ours", "over_http"),
    [
        ({"json": json.dumps(SCHEMA)}, {"json": SCHEMA}),
        ({"json_object": True}, None),
        ({"regex": "[0-9]{4}-[a-c]"}, None),
        ({"choice": {"values": ["open", "shut"]}}, {"choice": ["open", "shut"]}),
        ({"grammar": 'root ::= "gate " [0-9]'}, None),
    ],
)
def test_structured_output_is_that_of_http(server, client, pb, ours, over_http):
    options = {"seed": 3, "max_tokens": 80, "n": 2}
    reply = client.generate(TEXT, options | {"structured_outputs": ours})
    expected = server.complete(
        TEXT["text"], **options, structured_outputs=over_http or ours, return_token_ids=True
    )
    assert_same_choices(pb, reply, expected, lambda choice: choice["text"])
    assert reply.choices[0].text != client.generate(TEXT, options).choices[0].text


@pytest.mark.parametrize(
    ("ours", "over_http"),
    [
        ({"mode": "MODE_REQUIRED"}, "required"),
        ({"name": "b"}, {"type": "function", "function": {"name": "b"}}),
    ],
)
def test_a_forced_call_is_that_of_http_and_is_valid_as_history(server, client, pb, ours, over_http):
    options = {"seed": 1, "max_tokens": 400}
    prompt = chat(("user", "Is it wet?"), tools=TOOLS, tool_choice=ours, parallel_tool_calls=False)
    [choice] = client.generate(prompt, options).choices
    [expected] = server.chat(
        "Is it wet?",
        **options,
        tools=HTTP_TOOLS,
        tool_choice=over_http,
        parallel_tool_calls=False,
        return_token_ids=True,
    )["choices"]
    [call] = choice.tool_calls
    assert list(choice.token_ids) == expected["token_ids"]
    assert choice.finish_reason == pb.FINISH_REASON_TOOL_CALLS
    assert call.name == ours.get("name", expected["message"]["tool_calls"][0]["function"]["name"])
    assert list(json.loads(call.arguments)) == ["why", "answer"]

    parts = [part for p in client.begin(prompt, options) for part in p.choices[0].tool_calls]
    assert "".join(part.arguments for part in parts) == call.arguments
    assert [part.name for part in parts if part.id or part.name] == [call.name]

    prompt["chat"]["messages"] += [
        {"role": "ROLE_ASSISTANT", "tool_calls": [call]},
        {"role": "ROLE_TOOL", "tool_call_id": call.id, "content": "very"},
    ]
    expected["message"]["tool_calls"][0]["id"] = call.id
    history = [
        {"role": "user", "content": "Is it wet?"},
        expected["message"],
        {"role": "tool", "tool_call_id": call.id, "content": "very"},
    ]
    over_http = server.call("/tokenize", messages=history, tools=HTTP_TOOLS, tool_choice=over_http)
    assert client.tokenize(prompt) == over_http["tokens"]


def test_reasoning_is_split_and_budgeted(connect, tmp_path):
    template = tmp_path / "thinker.jinja"
    template.write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n<think>{% endif %}"
    )
    flags = "--chat-template", template, "--reasoning-parser", "deepseek_r1"
    options = {"seed": 1, "max_tokens": 60, "thinking_token_budget": 5, "min_tokens": 5}
    options["structured_outputs"] = {"regex": "yes|no"}
    with Server("llama", *flags) as server, connect(server) as client:
        reply = client.generate(chat(("user", "Well?")), options)
        hidden = client.generate(chat(("user", "Well?")), options | {"include_reasoning": False})
        expected = server.chat("Well?", **options)
    assert reply.choices[0].text == hidden.choices[0].text in ("yes", "no")
    assert reply.choices[0].reasoning == expected["choices"][0]["message"]["reasoning"] != ""
    assert hidden.choices[0].reasoning == ""
    details = expected["usage"]["completion_tokens_details"]
    assert reply.usage.reasoning_tokens == details["reasoning_tokens"] >= 5


@pytest.mark.parametrize(
    "options", [{}, {"dimensions": 8, "normalize": False, "truncate_prompt_tokens": 6}]
)
def test_embeddings_have_the_bits_of_http(connect, embedder, pb, options):
    with connect(embedder) as client:
        reply = client.Embed(pb.EmbedRequest(inputs=[{"text": text} for text in TEXTS], **options))
    got = bits([embedding.values for embedding in reply.embeddings])
    assert got == vectors(embedder, **options).tobytes()
    usage = embedder.call("/v1/embeddings", input=TEXTS, **options)["usage"]
    assert (reply.model, reply.usage.prompt_tokens) == ("tiny", usage["prompt_tokens"])


def test_each_kind_of_model_refuses_the_other_kind_of_call(connect, embedder, client, pb):
    with fails(Code.INVALID_ARGUMENT, "--runner pooling"):
        client.Embed(pb.EmbedRequest(inputs=[TEXT]))
    with connect(embedder) as other:
        info = other.GetModelInfo(pb.GetModelInfoRequest())
        assert (info.generates_text, info.embedding_size) == (False, 40)
        with fails(Code.INVALID_ARGUMENT, "only for embeddings"):
            other.generate(TEXT)
        with fails(Code.INVALID_ARGUMENT, "1 to 2048"):
            other.Embed(pb.EmbedRequest())
        with fails(Code.INVALID_ARGUMENT, "add_special_tokens"):
            other.Embed(pb.EmbedRequest(inputs=[TEXT, TEXT | {"add_special_tokens": False}]))


def test_many_calls_share_a_channel(client):
    calls = [client.begin(ids(5 + i % 50), SHORT | {"seed": 1}) for i in range(300)]
    answers = [[t for piece in call for t in piece.choices[0].token_ids] for call in calls]
    alone = [client.generate(ids(5 + i), SHORT | {"seed": 1}) for i in range(50)]
    assert answers == [list(reply.choices[0].token_ids) for reply in alone] * 6


def test_cache_salt_and_truncation(client):
    prompt = ids(*range(100, 200))
    cached = [client.generate(prompt, SHORT, cache_salt=s).usage.cached_tokens for s in "aab"]
    assert [count > 0 for count in cached] == [False, True, False]
    reply = client.generate(prompt, SHORT, truncate_prompt_tokens=2, return_prompt_token_ids=True)
    assert reply.prompt_token_ids == [198, 199]


def test_tokenize_and_detokenize(client, pb, tokenizer):
    tokens = client.tokenize(TEXT)
    assert tokens == tokenizer.encode(TEXT["text"]).ids
    bare = tokenizer.encode(TEXT["text"], add_special_tokens=False).ids
    assert client.tokenize(TEXT | {"add_special_tokens": False}) == bare
    for skip in (False, True):
        for part in (tokens, tokens[:-1]):  # the second ends inside a character
            request = pb.DetokenizeRequest(token_ids=part, skip_special_tokens=skip)
            assert client.Detokenize(request).text == tokenizer.decode(part, skip)
    with fails(Code.INVALID_ARGUMENT, "-1"):
        client.Detokenize(pb.DetokenizeRequest(token_ids=[-1]))


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({}, "Well<|im_end|>\n<|im_start|>assistant\n"),
        ({"add_generation_prompt": False}, "Well<|im_end|>\n"),
        ({"continue_final_message": True}, "Well"),
    ],
)
def test_how_a_chat_ends(client, tokenizer, options, ending):
    tokens = client.tokenize(chat(("developer", "Go"), ("assistant", "Well"), **options))
    assert tokenizer.decode(tokens, skip_special_tokens=False).endswith(ending)


def test_model_info(client, pb):
    info = client.GetModelInfo(pb.GetModelInfoRequest(model="org/alias"))
    assert (info.model, info.served_model_names) == ("tiny", ["tiny", "org/alias"])
    assert (info.max_model_len, info.vocab_size) == (2048, 411)
    assert sorted(info.eos_token_ids) == [401, 403]
    assert (info.generates_text, info.embedding_size) == (True, 0)


@pytest.mark.parametrize(
    ("prompt", "sampling", "words"),
    [
        (None, {}, "prompt"),
        (ids(), {}, "prompt"),
        (ids(411), {}, "411"),
        (chat(), {}, "messages"),
        (chat(("user", "a"), ("unspecified", "b")), {}, "messages[1].role"),
        ({"chat": {"messages": [{"role": 99}]}}, {}, "messages[0].role"),
        (chat(("user", "a"), chat_template_kwargs="[1"), {}, "chat_template_kwargs"),
        (chat(("user", "a"), chat_template_kwargs="[1]"), {}, "chat_template_kwargs"),
        (chat(("user", "a"), tools=[{"name": "f", "parameters": "{"}]), {}, "tools[0].parameters"),
        (chat(("user", "a"), tools=[{}]), {}, "tools[0]"),
        (chat(("user", "a"), tools=TOOLS, tool_choice={"name": "c"}), {}, "tool_choice"),
        (chat(("user", "a"), tools=TOOLS, tool_choice={"mode": 9}), {}, "tool_choice.mode"),
        ({"chat": {"messages": [{"role": 2, "reasoning": "hm"}]}}, {}, "ROLE_ASSISTANT"),
        (TEXT, {"structured_outputs": {"json": "{"}}, "structured_outputs.json"),
        (TEXT, {"structured_outputs": {"regex": "("}}, "structured_outputs.regex"),
        (TEXT, {"structured_outputs": {"choice": {}}}, "structured_outputs.choice"),
        (TEXT, {"n": 0}, "n must"),
        (TEXT, {"max_tokens": -1}, "max_tokens"),
        (TEXT, {"temperature": float("nan")}, "temperature"),
        (TEXT, {"logit_bias": {-1: 1}}, "logit_bias"),
        (TEXT, {"stop": [""]}, "stop"),
        (TEXT, {"logprobs": 21}, "logprobs"),
    ],
)
def test_bad_requests_name_the_field(client, prompt, sampling, words):
    with fails(Code.INVALID_ARGUMENT, words):
        client.generate(prompt, sampling)
    with fails(Code.INVALID_ARGUMENT, words):
        next(client.begin(prompt, sampling))


def test_a_field_from_a_newer_client_is_refused(client, pb):
    request = pb.GenerateRequest(prompt=chat(("user", "a")))
    request.prompt.chat.messages[0].MergeFromString(b"\x78\x01")  # field 15, a varint
    with fails(Code.INVALID_ARGUMENT, "field 15 of sluice.v1.ChatMessage"):
        client.Generate(request)


def test_bytes_that_are_no_request_fail_one_call(client):
    for method in ("Generate", "Tokenize"):
        with pytest.raises(grpc.RpcError):
            client.channel.unary_unary(f"/{SERVICE}/{method}")(b"\xff\xff", timeout=PATIENCE)
    with pytest.raises(grpc.RpcError):
        next(client.channel.unary_stream(f"/{SERVICE}/GenerateStream")(b"\xff", timeout=PATIENCE))
    assert client.generate(TEXT, SHORT).usage.completion_tokens == 2


def test_sizes_and_names_have_their_own_codes(client, pb):
    with fails(Code.OUT_OF_RANGE, "maximum context length is 2048"):
        client.generate(ids(5), {"max_tokens": 2048})
    with fails(Code.NOT_FOUND, "tiny"):
        client.generate(TEXT, model="x" * (5 << 20))  # more than gRPC accepts by default
    with fails(Code.RESOURCE_EXHAUSTED):
        client.generate(TEXT, model="x" * (33 << 20))
    with fails(Code.NOT_FOUND):
        client.Tokenize(pb.TokenizeRequest(model="other", prompt=TEXT))
    with fails(Code.NOT_FOUND):
        client.Detokenize(pb.DetokenizeRequest(model="other"))
    with fails(Code.NOT_FOUND):
        client.GetModelInfo(pb.GetModelInfoRequest(model="other"))


def test_reflection_describes_inference_and_the_standard_health_service(client):
    database = ProtoReflectionDescriptorDatabase(client.channel)
    assert {SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
    pool = DescriptorPool(database)
    assert "GenerateStream" in pool.FindServiceByName(SERVICE).methods_by_name

    def outline(method):
        fields = [*method.input_type.fields, *method.output_type.fields]
        statuses = [(value.name, value.number) for value in fields[-1].enum_type.values]
        return [(f.full_name, f.number, f.type) for f in fields], statuses, method.server_streaming

    standard = health_pb2.DESCRIPTOR.services_by_name["Health"].methods_by_name
    served = pool.FindServiceByName("grpc.health.v1.Health").methods_by_name
    for name in ("Check", "Watch"):
        assert outline(served[name]) == outline(standard[name])


def test_health(client):
    assert client.status() == client.status(SERVICE) == Health.SERVING
    with fails(Code.NOT_FOUND):
        client.status("other")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("how", ["cancel", "close"])
def test_a_client_that_leaves_stops_the_work(connect, one_slot, stream, how):
    with connect(one_slot) as first, connect(one_slot) as second:
        running = first.begin(ids(5), ENDLESS, stream)
        one_slot.wait_for_load(running=1)
        queued = second.begin(ids(6), ENDLESS, stream)
        one_slot.wait_for_load(running=1, waiting=1)
        queued.cancel() if how == "cancel" else second.channel.close()
        one_slot.wait_for_load(running=1)
        running.cancel() if how == "cancel" else first.channel.close()
        one_slot.wait_until_idle()


@pytest.mark.parametrize("stream", [False, True])
def test_a_deadline_stops_the_work(connect, one_slot, stream):
    with connect(one_slot) as client:
        for timeout in (0.0005, 0.002, 0.01, 0.3):  # before, during and after tokenizing
            call = client.begin({"text": "so " * 30_000}, SHORT, stream, timeout)
            assert call.code() == Code.DEADLINE_EXCEEDED
            one_slot.wait_until_idle()


def test_a_full_queue_refuses(connect, one_slot):
    with connect(one_slot) as client:
        running = client.begin(ids(5), ENDLESS)
        one_slot.wait_for_load(running=1)
        queued = client.begin(ids(6), SHORT, stream=False)
        one_slot.wait_for_load(running=1, waiting=1)
        with fails(Code.RESOURCE_EXHAUSTED, "Retry"):
            client.generate(ids(7), SHORT)
        running.cancel()
        assert queued.result().usage.completion_tokens == 2


def test_a_slow_reader_delays_nobody_and_loses_nothing(connect, server, client):
    sampling = {"n": 4, "max_tokens": 2000, "ignore_eos": True, "logprobs": 20}
    with connect(server, ("grpc.http2.bdp_probe", 0)) as slow:
        call = slow.begin(ids(5), sampling)
        pieces = [next(call)]
        assert client.generate(TEXT, SHORT).usage.completion_tokens == 2
        server.wait_until_idle()
        pieces += call
    assert sum(len(choice.logprobs) for piece in pieces for choice in piece.choices) == 8000


def test_sigterm_goes_unhealthy_and_lets_live_calls_finish(connect, slow_model):
    flags = "--max-num-seqs", 1, "--shutdown-timeout", PATIENCE
    with Server(*slow_model, *flags) as server, connect(server) as client:
        watch = client.health.Watch(health_pb2.HealthCheckRequest(service=SERVICE))
        assert next(watch).status == Health.SERVING
        blocker = client.begin(ids(5), ENDLESS)
        server.wait_for_load(running=1)
        whole, streamed = client.begin(ids(6), SHORT, stream=False), client.begin(ids(7), SHORT)
        server.wait_for_load(running=1, waiting=2)

        server.process.send_signal(signal.SIGTERM)
        assert next(watch).status == Health.NOT_SERVING
        wait_for(lambda: client.status() == Health.NOT_SERVING, "the server to go unhealthy")
        with fails(Code.UNAVAILABLE, "shutting down"):
            client.generate(TEXT, SHORT)
        blocker.cancel()
        assert whole.result().usage.completion_tokens == 2
        assert list(streamed)[-1].usage.completion_tokens == 2
        assert server.process.wait(PATIENCE) == 0


def test_calls_that_outlast_the_drain_are_unavailable(connect, slow_model):
    with Server(*slow_model, "--shutdown-timeout", 0.1) as server, connect(server) as client:
        whole, streamed = (client.begin(ids(5), ENDLESS, stream) for stream in (False, True))
        unread = client.begin(ids(6), ENDLESS | {"logprobs": 20})
        server.wait_for_load(running=3)
        server.process.send_signal(signal.SIGTERM)
        with fails(Code.UNAVAILABLE, "shut down"):
            list(streamed)
        assert whole.code() == Code.UNAVAILABLE
        assert server.process.wait(PATIENCE) == 0
        with fails(Code.UNAVAILABLE):
            list(unread)


def test_a_taken_port_is_a_one_line_error(server):
    port = server.grpc_address.rpartition(":")[2]
    command = [BINARY, "serve", MODELS / "llama", "--port", "0", "--grpc-port", port]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert port in line
    assert "--grpc-port" in line
