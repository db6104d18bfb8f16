"""Uses a mock server on loopback."""

import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gametape.errors import GametapeError
from gametape.rewards.labelling import Labeller
from gametape.rewards.settings import RewardSettings
from tests.support import create_episode

KEY = "planted-key"


class EchoHandler(BaseHTTPRequestHandler):
    """Responds with the next of `server.statuses`, and then with the conversation's last reply."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        lines = body["messages"][0]["content"].splitlines()
        *_, reply = (json.loads(line)["assistant"] for line in lines if line.startswith('{"assi'))
        if reply == "hang":
            self.server.stopped.wait()
            return
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        response = (
            {"choices": [{"message": {"content": reply}}]} if status == 200 else {"error": KEY}
        )
        self.wfile.write(json.dumps(response).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoHandler) as server:
        server.requests, server.statuses, server.stopped = [], [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.stopped.set()
        server.shutdown()


@pytest.fixture
def judge(server, tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", KEY + "\n")

    def run_judge(*replies, **options):
        url = f"http://127.0.0.1:{server.server_port}/v1/"
        options = {"url": url, "model": "m", "rubric": "Be kind.", "retries": 0} | options
        components = {"kind": {"source": "remote_judge", "options": options}}
        run_judge.labeller = Labeller(
            RewardSettings(components=components), cache=tmp_path / "labels.db"
        )
        episodes = [
            create_episode("planted text", *([r] if type(r) is str else r)) for r in replies
        ]
        run_judge.labelled = run_judge.labeller(episodes)
        return [item.rewards for item in run_judge.labelled]

    return run_judge


def test_only_a_clear_score_in_range_counts_and_the_rest_are_counted_as_failed(judge):
    clear = ["4", "**4**.", "4/5", '{"score": 4}', "Of 2 faults:\nScore: 4", "<think>1</think>4"]
    unclear = ["", "Good", "9", "4/10", "It has 2 faults", "3\n4"]
    assert judge(*clear, *unclear) == [[4]] * len(clear) + [None] * len(unclear)
    assert judge.labeller.get_metrics() == {"kind_failed": len(unclear)}
    assert [e.model_labelled for e in judge.labelled[5:7]] == [["kind"], []]


def test_turns_are_judged_alone_or_the_episode_as_a_whole(judge):
    assert judge(["2", "?", "5"], ["x", "?", "5"], per="turn") == [[2, 5], None]
    assert judge(["2", "?", "5"]) == [[0, 5]]


def test_responses_are_cached_and_failures_are_retried(judge, server, tmp_path):
    judge("1", "1", "2", "x")
    assert len(server.requests) == 3
    assert judge("2", "1", "x") == [[2], [1], None] and len(server.requests) == 4
    judge("1", rubric="Be brief.")
    assert len(server.requests) == 5
    assert b"planted" not in (tmp_path / "labels.db").read_bytes()


def test_responses_received_before_an_error_are_cached(judge, server):
    server.statuses = [200, 200, 401]
    with pytest.raises(GametapeError, match="401"):
        judge(*"1234", concurrency=1)
    assert judge(*"1234") == [[1], [2], [3], [4]] and len(server.requests) == 5


def test_status_429_is_retried_and_a_hung_request_times_out(judge, server):
    server.statuses = [429]
    assert judge("3", retries=1) == [[3]]
    assert judge("hang", timeout=0.2) == [None]


def test_a_server_that_always_fails_stops_the_run_early(judge, server):
    server.statuses = [500] * 99
    with pytest.raises(GametapeError, match="keeps failing: status 500"):
        judge(*map(str, range(99)))
    assert len(server.requests) < 40


def test_the_key_is_sent_only_if_configured_and_never_appears_in_errors(judge, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.statuses = [200, 307, 401]
    judge("1")
    assert judge("2", key_variable="JUDGE_KEY") == [None]
    with pytest.raises(GametapeError, match="key was rejected") as rejected:
        judge("3", key_variable="JUDGE_KEY")
    assert [key for _, key, _ in server.requests] == [None, f"Bearer {KEY}", f"Bearer {KEY}"]
    assert {path for path, _, _ in server.requests} == {"/v1/chat/completions"}

    monkeypatch.setenv("JUDGE_KEY", f"{KEY}\nmore")
    with pytest.raises(GametapeError, match="JUDGE_KEY does not hold a key") as malformed:
        judge("4", key_variable="JUDGE_KEY")
    assert all(
        KEY not in "".join(traceback.format_exception(e.value)) for e in (rejected, malformed)
    )
