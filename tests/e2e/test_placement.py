"""`sluice place-experts`, and serving with the file that it writes."""

import itertools
import json
import random
import re
import subprocess

import pytest

from tests.support.server import BINARY, MODELS, PATIENCE, Server, scores


def sluice(*arguments):
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def trace_text(experts, tokens):
    layers = [
        {"experts": count, "active": len(chosen)}
        for count, chosen in zip(experts, tokens[0], strict=True)
    ]
    lines = [{"format": "sluice-expert-trace", "version": 1, "layers": layers}]
    lines += [{"step": 0, "experts": token} for token in tokens]
    return "".join(json.dumps(line) + "\n" for line in lines)


def place(folder, text, ranks, *flags):
    """Each layer's owners, and the report."""
    (folder / "trace").write_bytes(text.encode())
    done = sluice("place-experts", folder / "trace", "-tp", ranks, *flags)
    assert done.returncode == 0, done.stderr
    placement = json.loads(done.stdout)
    layers = placement.pop("layers")
    assert placement == {"format": "sluice-expert-placement", "version": 1, "ranks": ranks}
    for owners in layers:
        sizes = [owners.count(rank) for rank in range(ranks)]
        assert sum(sizes) == len(owners)
        assert max(sizes) - min(sizes) <= 1
    return layers, done.stderr


def busiest(tokens, layer, owners):
    ranks = [owners[expert] for token in tokens for expert in token[layer]]
    return max(map(ranks.count, set(ranks)))


def skewed_tokens(experts, layers, count):
    """Two experts a layer, by Zipf's law."""
    rng = random.Random(0)
    weights = [[1 / (1 + n) for n in rng.sample(range(experts), experts)] for _ in range(layers)]

    def choose(own):
        while len(set(chosen := rng.choices(range(experts), own, k=2))) < 2:
            pass
        return chosen

    return [[choose(own) for own in weights] for _ in range(count)]


def test_a_skewed_trace_is_balanced_better_than_by_round_robin(tmp_path):
    tokens = skewed_tokens(experts=16, layers=3, count=1000)
    layers, report = place(tmp_path, trace_text([16] * 3, tokens), 4)
    placed = [busiest(tokens, index, owners) for index, owners in enumerate(layers)]
    plain = [busiest(tokens, index, [0, 1, 2, 3] * 4) for index in range(3)]
    assert all(ours < theirs for ours, theirs in zip(placed, plain, strict=True))
    assert re.search(rf"mean +{sum(plain) / 1500:.3f} +{sum(placed) / 1500:.3f}\n", report)


def test_the_balance_is_the_best_of_all_placements(tmp_path):
    loads = [39, 32, 28, 25, 23, 14, 7, 2, 1]
    tokens = [[[expert]] for expert, load in enumerate(loads) for _ in range(load)]
    best = min(
        busiest(tokens, 0, owners)
        for owners in itertools.product(range(3), repeat=9)
        if owners.count(0) == owners.count(1) == 3
    )
    text = trace_text([9], tokens)
    [solved], _ = place(tmp_path, text, 3, "--tolerance", 0)
    [greedy], _ = place(tmp_path, text, 3, "--tolerance", 0, "--time-limit", 0)
    assert busiest(tokens, 0, solved) == best < busiest(tokens, 0, greedy)


def test_experts_that_follow_each_other_share_a_rank(tmp_path):
    rng = random.Random(0)
    second, third = rng.sample(range(12), 12), rng.sample(range(12), 12)
    tokens = [[[first], [], [second[first]], [third[first]]] for first in range(12)]
    layers, report = place(tmp_path, trace_text([12, 0, 12, 12], tokens), 4)
    assert layers[1] == []
    for [first], _, [then], [last] in tokens:
        assert layers[0][first] == layers[2][then] == layers[3][last]
    assert report.endswith("100.0%\n")
    assert place(tmp_path, trace_text([12, 0, 12, 12], tokens), 4, "--no-affinity")[0] != layers


SMALL = trace_text([4], [[[0, 1]], [[0, 2]]])


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + SMALL.replace("\n", "\r\n\r\n"), SMALL.strip(), SMALL * 2],
    ids=["windows", "unterminated", "joined"],
)
def test_a_trace_may_have_been_edited_or_joined(tmp_path, text):
    assert place(tmp_path, text, 2)[0] == place(tmp_path, SMALL, 2)[0]


@pytest.mark.parametrize(
    ("text", "ranks", "cause"),
    [
        ("", 2, "trace: the trace holds no tokens"),
        (SMALL[:-5], 2, "trace:3: invalid JSON"),
        (SMALL.partition("\n")[2], 2, 'trace:1: "format" must be "sluice-expert-trace"'),
        (SMALL.replace('"version": 1', '"version": 2'), 2, '"version" must be 1'),
        (SMALL.replace("[0, 2]", "[0, 4]"), 2, "trace:3: layer 0: an expert must be"),
        (SMALL.replace("[0, 2]", f"[0, {2**64 - 1}]"), 2, "from 0 to 3, not 18446744073709551615"),
        (SMALL.replace("[0, 2]", "[0]"), 2, "trace:3: layer 0: expected a list of 2 experts"),
        (SMALL + trace_text([5], [[[0]]]), 2, "trace:4: a trace of another model"),
        (SMALL, 5, "layer 0 has 4 experts, too few"),
    ],
    ids=range(9),
)
def test_a_bad_trace_is_refused_in_one_line(tmp_path, text, ranks, cause):
    (tmp_path / "trace").write_text(text)
    done = sluice("place-experts", tmp_path / "trace", "-tp", ranks)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


PARALLEL = "--device", "cpu", "-tp", 2, "--enable-expert-parallel", "--expert-placement"


def test_a_recorded_trace_gives_a_placement_that_serves_the_same_model(tmp_path):
    trace, placement = tmp_path / "trace", tmp_path / "placement"
    with Server("qwen3_moe", "--device", "cpu", "--expert-trace", trace) as server:
        expected = scores(server)
    assert sluice("place-experts", trace, "-tp", 2, "--output", placement).returncode == 0
    assert json.loads(placement.read_text())["layers"][0] != [0, 1, 0, 1, 0, 1, 0]
    with Server("qwen3_moe", *PARALLEL, placement) as server:
        assert scores(server) == pytest.approx(expected, abs=5e-3)


LAYERS = json.loads((MODELS / "olmoe/config.json").read_text())["num_hidden_layers"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"version": 2}, '"version" must be 1'),
        ({"ranks": 4}, "on 4 ranks, but --tensor-parallel-size is 2"),
        ({"layers": [[0, 1, 2, 0]] * LAYERS}, "layer 0: a rank must be a whole number from 0 to 1"),
        ({"layers": [[0, 0, 0, 0]] * LAYERS}, "layer 0: rank 1 has no expert"),
        ({"layers": [[0, 1, 0]] * LAYERS}, "places 3 experts in layer 0, but the model has 4"),
        ({"layers": [[0, 1, 0, 1]] * (LAYERS + 1)}, f"but the model has {LAYERS}"),
    ],
)
def test_a_placement_that_does_not_suit_the_model_is_refused(tmp_path, edit, cause):
    file = tmp_path / "placement"
    header = {"format": "sluice-expert-placement", "version": 1, "ranks": 2}
    file.write_text(json.dumps(header | {"layers": [[0, 1, 1, 0]] * LAYERS} | edit))
    done = sluice("serve", MODELS / "olmoe", "--port", 0, *PARALLEL, file)
    assert done.returncode == 1
    assert str(file) in done.stderr.splitlines()[-1]
    assert cause in done.stderr.splitlines()[-1]
