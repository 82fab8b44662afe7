"""Real clients against the real binary: the examples in docs/api.md, and agents' turns."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import anthropic
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic import BaseModel

from tests.support.scripted_model import CHAT_TOOLS, CONTEXT, FUNCTIONS, reciting
from tests.support.server import ROOT, Server

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HELLO = {"role": "user", "content": "Hello"}
CALLS = [("weather", {"city": "Paris"}), ("clock", {})]
SUNNY = "It is sunny in Paris today."

# LiteLLM downloads these when it is imported.
for table in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS"):
    os.environ[f"LITELLM_LOCAL_{table}"] = "True"
os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"


class Verdict(BaseModel):
    sure: bool


@pytest.fixture(scope="module")
def real():
    with Server(MODEL) as running:
        yield running


@pytest.fixture(scope="module")
def tiny():
    """Random weights, for text and for vectors."""
    with Server("llama", "--served-model-name", "tiny", "--pooler-config", "{}") as running:
        yield running


@pytest.fixture(scope="module")
def litellm():
    import litellm

    litellm.telemetry = False
    return litellm


def example(client, server):
    page = (ROOT / "docs/api.md").read_text()
    code = re.search(rf"^### {client}\n.*?^```\w+\n(.*?)^```", page, re.M | re.S)[1]
    assert "http://127.0.0.1:8000" in code
    return code.replace("http://127.0.0.1:8000", server.url)


def shell(command, folder):
    """Runs a client's own program. The server has put the model in the hub's cache."""
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_DATASETS_OFFLINE": "1",
        "HF_DATASETS_CACHE": str(folder / "datasets"),
    }
    subprocess.run(command, shell=True, cwd=folder, env=environment, check=True, timeout=600)


@pytest.mark.parametrize("client", ["openai", "anthropic", "langchain-openai", "litellm"])
def test_the_python_examples(real, client, capsys):
    exec(example(client, real), {"__name__": "example"})
    lines = capsys.readouterr().out.splitlines()
    assert lines and all("Paris" in line for line in lines)


def test_openai_gathers_streamed_calls(scripted):
    options = {"model": "scripted", "messages": [HELLO], "tools": CHAT_TOOLS}
    with scripted.client.chat.completions.stream(**options, extra_body=reciting("calls")) as stream:
        [choice] = stream.get_final_completion().choices
    functions = [call.function for call in choice.message.tool_calls]
    assert [(f.name, json.loads(f.arguments)) for f in functions] == CALLS
    assert choice.finish_reason == "tool_calls"


def test_openai_parses_a_response(tiny):
    response = tiny.client.responses.parse(model="tiny", input="Hello", text_format=Verdict)
    assert isinstance(response.output_parsed, Verdict)


def anthropic_client(server):
    return anthropic.Anthropic(base_url=server.url, api_key="unused", max_retries=0)


def test_anthropic_runs_a_tool_loop(scripted):
    messages = anthropic_client(scripted).messages
    tools = [{"name": f["name"], "input_schema": f["parameters"]} for f in FUNCTIONS]
    options = {"model": "scripted", "tools": tools, "thinking": {"type": "adaptive"}}
    first = {"messages": [HELLO], "max_tokens": 100, "extra_body": reciting("calls"), **options}
    with messages.stream(**first) as stream:
        streamed = stream.get_final_message()
    raw = messages.with_raw_response.create(**first).json()
    for message in (streamed, anthropic.types.Message.model_validate(raw)):
        thought, said, *calls = message.content
        assert (thought.thinking, said.text) == ("I need two tools.", "Let me look.")
        assert [(call.name, call.input) for call in calls] == CALLS
        assert message.stop_reason == "tool_use"

    results = [{"type": "tool_result", "tool_use_id": c.id, "content": "sun"} for c in calls]
    history = [HELLO, message.to_param(), {"role": "user", "content": results}]
    answer = messages.create(messages=history, max_tokens=100, **options)
    assert answer.content[0].text == SUNNY
    count = messages.count_tokens(messages=history, **options).input_tokens
    assert count == answer.usage.input_tokens + answer.usage.cache_read_input_tokens
    assert answer.usage.cache_read_input_tokens > 0


def test_anthropic_parses_and_raises(tiny):
    messages = anthropic_client(tiny).messages
    options = {"messages": [HELLO], "max_tokens": 500}
    parsed = messages.parse(model="tiny", output_format=Verdict, **options).parsed_output
    assert isinstance(parsed, Verdict)
    with pytest.raises(anthropic.NotFoundError) as raised:
        messages.create(model="claude", **options)
    anthropic.types.ErrorResponse.model_validate(raised.value.body)


def langchain_options(server):
    return {"base_url": f"{server.url}/v1", "api_key": "unused", "model": server.model}


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain_runs_a_tool_loop(scripted, use_responses_api):
    llm = ChatOpenAI(**langchain_options(scripted), use_responses_api=use_responses_api)
    agent = llm.bind_tools(CHAT_TOOLS)
    first, *rest = agent.stream("Hello", extra_body=reciting("calls"))
    for message in (agent.invoke("Hello", extra_body=reciting("calls")), sum(rest, first)):
        assert [(call["name"], call["args"]) for call in message.tool_calls] == CALLS
        results = [ToolMessage("sun", tool_call_id=call["id"]) for call in message.tool_calls]
        assert agent.invoke([HumanMessage("Hello"), message, *results]).text == SUNNY


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain_gets_structured_output(tiny, method):
    llm = ChatOpenAI(**langchain_options(tiny), seed=1)
    assert isinstance(llm.with_structured_output(Verdict, method=method).invoke("Hello"), Verdict)


def test_clients_get_the_same_vector(tiny, litellm):
    [expected] = tiny.call("/v1/embeddings", input="Hello")["data"]
    embedder = OpenAIEmbeddings(**langchain_options(tiny), check_embedding_ctx_length=False)
    vectors = [
        tiny.client.embeddings.create(model="tiny", input="Hello").data[0].embedding,
        embedder.embed_query("Hello"),
        litellm.embedding(**litellm_options(tiny), input=["Hello"]).data[0]["embedding"],
    ]
    for vector in vectors:
        assert vector == pytest.approx(expected["embedding"], abs=1e-6)


def litellm_options(server):
    return {"model": f"hosted_vllm/{server.model}", "api_base": f"{server.url}/v1"}


def test_litellm_runs_a_tool_loop(scripted, litellm):
    options = {"tools": CHAT_TOOLS, **litellm_options(scripted)}
    first = {"messages": [HELLO], **reciting("calls"), **options}
    whole = litellm.completion(**first)
    chunks = litellm.completion(**first, stream=True, stream_options={"include_usage": True})
    for reply in (whole, litellm.stream_chunk_builder(list(chunks))):
        message = reply.choices[0].message
        functions = [call.function for call in message.tool_calls]
        assert [(f.name, json.loads(f.arguments)) for f in functions] == CALLS
        assert message.reasoning_content == "I need two tools."
        assert reply.usage.total_tokens == whole.usage.total_tokens
    results = [{"role": "tool", "tool_call_id": c.id, "content": "sun"} for c in message.tool_calls]
    answer = litellm.completion(messages=[HELLO, message, *results], **options)
    assert answer.choices[0].message.content == SUNNY


def test_litellm_recognizes_an_overflow(scripted, litellm):
    too_long = [{"role": "user", "content": "x " * CONTEXT}]
    with pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(messages=too_long, **litellm_options(scripted))


def test_guidellm_measures_every_request(real, tmp_path):
    shell(example("guidellm", real), tmp_path)
    [benchmark] = json.loads((tmp_path / "benchmarks.json").read_text())["benchmarks"]
    requests = benchmark["requests"]
    assert requests["errored"] == []
    assert [request["output_tokens"] for request in requests["successful"]] == [8] * 4
    assert all(request["time_to_first_token_ms"] > 0 for request in requests["successful"])


# The last two have wrong labels, so that a score of 1 cannot hide anything.
QUESTIONS = [
    ("The capital of France is", ["Paris", "Rome", "Berlin"], 0),
    ("Water freezes and becomes", ["steam", "ice", "sand"], 1),
    ("The opposite of hot is", ["loud", "green", "cold"], 2),
    ("A week has seven", ["days", "wheels", "oceans"], 0),
    ("Bees make", ["milk", "honey", "steel beams"], 1),
    ("The largest planet in the solar system is", ["Mars", "Venus", "Jupiter"], 2),
    ("The capital of Japan is", ["Madrid", "Tokyo", "Cairo"], 0),
    ("Cats like to drink", ["milk", "petrol", "glass"], 2),
]
TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    },
    "write": {
        "output_type": "generate_until",
        "doc_to_target": " {{choices[label]}}",
        "generation_kwargs": {"until": [".", ","], "max_gen_toks": 1},
        "metric_list": [{"metric": "exact_match"}],
    },
}


def write_tasks(folder):
    rows = [dict(zip(("text", "choices", "label"), row, strict=True)) for row in QUESTIONS]
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "questions.jsonl"}}}
    for name, task in TASKS.items():
        shared = {"task": name, "test_split": "test", "doc_to_text": "text", **data}
        (folder / f"{name}.yaml").write_text(json.dumps(shared | task))


def evaluate(command, folder, name):
    """The scores, and the loglikelihood of every choice."""
    tasks = " ".join(f"{task}.yaml" for task in TASKS)
    shell(f"{command} --tasks {tasks} --log_samples --output_path {name}", folder)
    [results] = (folder / name).rglob("results_*.json")
    [samples] = (folder / name).rglob("samples_choose_*.jsonl")
    scores = json.loads(results.read_text())["results"]
    rows = [json.loads(line) for line in samples.read_text().splitlines()]
    likelihoods = [float(value) for row in rows for value, _ in row["filtered_resps"]]
    return (scores["choose"]["acc,none"], scores["write"]["exact_match,none"]), likelihoods


def test_lm_eval_scores_as_with_transformers(real, tmp_path):
    write_tasks(tmp_path)
    served = example("lm-eval", real).removesuffix("--tasks arc_easy\n")
    local = f"lm_eval --model hf --device cpu --model_args pretrained={MODEL},dtype=float32"
    scores, likelihoods = evaluate(served, tmp_path, "served")
    expected_scores, expected_likelihoods = evaluate(local, tmp_path, "local")
    assert scores == expected_scores
    assert all(0 < score < 1 for score in scores)
    assert likelihoods == pytest.approx(expected_likelihoods, abs=0.05)
