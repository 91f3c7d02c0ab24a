"""The workload, its measurement against a stand-in server, and the fit. Real vLLM's outcomes are in data/."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from msgspec.structs import replace

from cascade.errors import InputError
from cascade.live.client import Endpoint
from cascade.router.features import bucket_of, language_of
from profiling.accuracy.fit import fit_laar
from profiling.accuracy.lookups import make_queries
from profiling.accuracy.measure import measure
from profiling.accuracy.outcomes import read_measurement, read_measurements
from support.lookups import WORKLOAD, measurement

QUERIES = list(make_queries(WORKLOAD, len))
RECORDED = Path(__file__).parents[4] / "data/measurements/lookups_cpu"


def look_up(prompt):
    _, pairs, question = prompt.split("\n")
    return json.loads(pairs)[re.search(r'"(.{36})"', question)[1]]


def test_a_prompt_fills_its_length_and_holds_its_answer():
    assert len(QUERIES) == 2 * 3 * 2 * 3
    for query in QUERIES:
        prompt = query.prompt()
        assert len(prompt) <= query.length_tokens < len(replace(query, pairs=query.pairs + 1).prompt())
        assert language_of(prompt) == query.language
        assert query.is_correct(f"It is {look_up(prompt)}.")
        assert not query.is_correct(look_up(prompt).upper())
        assert not query.is_correct(look_up(prompt)[:-1])


def test_splits_and_seeds_share_no_uuid_and_a_timed_query_none_with_any_other():
    def uuids(queries):
        return {found for query in queries for found in re.findall(r"[0-9a-f-]{36}", query.prompt())}

    fit = [query for query in QUERIES if query.split == "fit"]
    assert not uuids(fit) & uuids(set(QUERIES) - set(fit))
    assert not uuids(QUERIES) & uuids(make_queries(replace(WORKLOAD, seed=1), len))
    assert not uuids(QUERIES[:1]) & uuids(QUERIES[1:])


def test_a_length_too_short_for_two_pairs_is_refused():
    with pytest.raises(InputError, match="100 tokens are too few"):
        list(make_queries(replace(WORKLOAD, lengths_tokens=[100]), len))


def test_the_recorded_answers_still_belong_to_the_prompts_that_are_generated():
    for each in read_measurements(RECORDED).values():
        outcomes = each.outcomes.values()
        assert any(outcome.correct for outcome in outcomes)
        assert all(outcome.correct == (look_up(outcome.prompt()) in outcome.answer) for outcome in outcomes)


class Handler(BaseHTTPRequestHandler):
    """It is right in English alone, and breaks down after `server.lasts` lookups."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]
        broken = len(self.server.answered) >= self.server.lasts
        self.send_response(500 if broken else 200)
        self.end_headers()
        is_lookup = "{" in prompt
        if is_lookup and not broken:
            self.server.answered.append(prompt)
        text = look_up(prompt) if is_lookup and prompt.isascii() else 'no,\r\n"idea'
        self.wfile.write(
            f"data: {json.dumps({'choices': [{'text': text, 'finish_reason': 'stop'}]})}\n".encode()
        )

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    vocabulary = {"type": "BPE", "vocab": {"?": 0}, "merges": [], "unk_token": "?"}  # a token a character
    Path(WORKLOAD.tokenizer).write_text(json.dumps({"version": "1.0", "model": vocabulary}))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answered, server.lasts = [], 5
        server.endpoint = Endpoint(f"http://127.0.0.1:{server.server_port}", "m")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_failure_is_no_wrong_answer_and_the_measurement_resumes_after_it(server):
    with pytest.raises(InputError, match="HTTP 500"):
        measure(server.endpoint, WORKLOAD, 2, Path("m"))
    assert len(read_measurement(Path("m")).outcomes) == 5

    server.lasts = 1000
    measure(server.endpoint, WORKLOAD, 2, Path("m"))
    assert sorted(server.answered) == sorted(query.prompt() for query in QUERIES)
    outcomes = read_measurement(Path("m")).outcomes
    assert {query: outcome.correct for query, outcome in outcomes.items()} == {
        query: query.language == "en" for query in QUERIES
    }
    with pytest.raises(InputError, match="measured with seed 0, not 1"):
        measure(server.endpoint, replace(WORKLOAD, seed=1), 2, Path("m"))


def test_the_fit_learns_language_and_length_from_the_fit_split_alone():
    queries = list(make_queries(replace(WORKLOAD, queries=20), len))
    rules = {
        "english": lambda query: (query.language == "en") == (query.split == "fit"),
        "short": lambda query: query.length_tokens == 300,
        "never": lambda query: False,
    }
    fitted = fit_laar({name: measurement(name, queries, rule, latency_s=6.0) for name, rule in rules.items()})
    english, short, never = fitted.models.values()
    for query in queries:
        assert (
            fitted.bucket_tokens[bucket_of(len(query.prompt()), fitted.bucket_chars)] == query.length_tokens
        )
    assert english.success("en", 1) > 0.8 > 0.2 > english.success("ja", 1)
    assert short.success("zh", 0) > 0.8 > 0.2 > short.success("zh", 1)
    assert 0 < never.success("en", 0) < 0.05
    assert english.s_per_token == 6.0 / 600
