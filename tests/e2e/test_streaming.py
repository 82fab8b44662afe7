"""Streams and stop strings."""

import pytest

ROUTES = ["chat", "complete"]
BYTE_TOKENS = {172: b"\xf0", 253: b"\x9f", 246: b"\x98", 222: b"\x80"}  # of 😀


def drawn_from(tokens, count):
    """Options that make the model draw these tokens, all about equally often."""
    bias = dict.fromkeys(tokens, 100)
    return {
        "logit_bias": bias,
        "top_k": len(bias),
        "temperature": 100,
        "max_tokens": count,
        "seed": 1,
    }


def text_of(choice):
    if "text" in choice:
        return choice["text"]
    return choice["delta" if "delta" in choice else "message"]["content"]


def choices_of(events, index=0):
    return [choice for event in events for choice in event["choices"] if choice["index"] == index]


def both_ways(server, route="complete", **options):
    """Returns the unstreamed reply's choice, once the stream has been found to say the same."""
    call = getattr(server, route)
    whole = call("Hello", return_token_ids=True, **options)
    events = call(
        "Hello",
        return_token_ids=True,
        stream=True,
        stream_options={"include_usage": True},
        **options,
    )
    [choice], pieces = whole["choices"], choices_of(events)
    assert "".join(map(text_of, pieces)) == text_of(choice)
    assert [token for piece in pieces for token in piece["token_ids"]] == choice["token_ids"]
    for name in ("finish_reason", "stop_reason"):
        assert pieces[-1][name] == choice[name]
    for usage in (whole["usage"], events[-1]["usage"]):
        assert usage["completion_tokens"] == len(choice["token_ids"])
    return choice


@pytest.fixture(scope="module")
def words(tokenizer):
    return [tokenizer.token_to_id(piece) for piece in ("Ġthe", "Ġgate", ",")]


@pytest.mark.parametrize("route", ROUTES)
def test_characters_split_over_tokens_are_held_back(server, route):
    choice = both_ways(server, route, **drawn_from(BYTE_TOKENS, 1000))
    raw = b"".join(BYTE_TOKENS[token] for token in choice["token_ids"])
    assert text_of(choice) == raw.decode(errors="replace")
    assert "😀" in text_of(choice)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("stop", [" gate, the", "te, th", ", g", "at"])
@pytest.mark.parametrize("include", [False, True])
def test_no_part_of_a_stop_string_leaks(server, tokenizer, words, route, stop, include):
    options = drawn_from(words, 300)
    unstopped = both_ways(server, route, **options)
    text, tokens = text_of(unstopped), unstopped["token_ids"]
    choice = both_ways(
        server, route, **options, stop=["never", stop], include_stop_str_in_output=include
    )
    assert text_of(choice) == text[: text.index(stop)] + (stop if include else "")
    assert (choice["finish_reason"], choice["stop_reason"]) == ("stop", stop)
    needed = next(n for n in range(len(tokens)) if stop in tokenizer.decode(tokens[:n]))
    assert choice["token_ids"] == tokens[:needed]


def test_logprobs_end_at_the_stop_string(server, words):
    choice = both_ways(server, **drawn_from(words, 300), stop=",,", logprobs=1)
    assert len(choice["logprobs"]["tokens"]) == len(choice["token_ids"]) < 300
    server.wait_until_idle()


def test_held_text_is_released_at_the_end(server, words):
    choice = both_ways(server, **drawn_from(words[:1], 3), stop=" the the the end")
    assert (choice["text"], choice["finish_reason"]) == (" the the the", "length")


def test_stop_strings_wait_for_min_tokens(server, words):
    choice = both_ways(server, **drawn_from(words[:1], 9), stop="the", min_tokens=2)
    assert choice["text"] == " the the "


def test_an_echoed_prompt_does_not_trigger_a_stop_string(server, words):
    choice = both_ways(server, **drawn_from(words[:1], 2), stop="Hello", echo=True)
    assert choice["text"] == "Hello the the"


@pytest.mark.parametrize("route", ROUTES)
def test_usage_chunk_is_sent_only_when_asked(server, route):
    def stream(**stream_options):
        options = {"max_tokens": 5, "ignore_eos": True, "stream_options": stream_options}
        return getattr(server, route)("Hello", stream=True, return_token_ids=True, **options)

    assert all(event["choices"] and "usage" not in event for event in stream())

    *events, last = stream(include_usage=True)
    assert all(event["choices"] and event.get("usage") is None for event in events)
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 5)

    sent = 0
    for event in stream(include_usage=True, continuous_usage_stats=True):
        sent += sum(len(choice["token_ids"]) for choice in event["choices"])
        assert event["usage"]["completion_tokens"] == sent


@pytest.mark.parametrize("route", ROUTES)
def test_each_choice_finishes_exactly_once(server, words, route):
    events = getattr(server, route)("Hello", **drawn_from(words, 6), n=16, stop=",,", stream=True)
    assert len({event["id"] for event in events}) == 1
    endings = set()
    for index in range(16):
        *going, ending = (choice["finish_reason"] for choice in choices_of(events, index))
        assert not any(going)
        endings.add(ending)
    assert endings == {"stop", "length"}


def test_role_is_sent_once_and_with_the_first_token(server):
    events = server.chat(
        "Hello", max_tokens=200, ignore_eos=True, stream=True, return_token_ids=True
    )
    first, *rest = choices_of(events)
    assert first["delta"]["role"] == "assistant"
    assert first["token_ids"]
    assert not any("role" in choice["delta"] for choice in rest)


def test_streamed_logprobs_join_to_the_unstreamed_ones(server):
    options = {"max_tokens": 200, "ignore_eos": True, "seed": 1, "echo": True, "logprobs": 2}
    whole = server.complete("Hello there", **options)["choices"][0]["logprobs"]
    pieces = choices_of(server.complete("Hello there", stream=True, **options))
    assert {key: [x for p in pieces for x in p["logprobs"][key]] for key in whole} == whole
