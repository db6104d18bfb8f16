"""File formats and data sources."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gametape.errors import GametapeError
from gametape.logs import formats
from gametape.logs.reading import Logs
from gametape.logs.sources import find_source

USER = {"role": "user", "content": "héllo\u2028there"}
REPLY = {"role": "assistant", "content": "007"}
VALID_RECORD = {"messages": [USER, REPLY], "reward": 1}
AMBIGUOUS_TEXTS = [
    "NA",
    "007",
    "1.50",
    "null",
    "",
    " x ",
    "a,b;c\td",
    'say "hi"',
    "a\r\nb\n",
    "=1",
    "[1]",
    "é🙂",
]
NAMES = [f"logs.{kind}{gz}" for kind in ("jsonl", "json", "csv", "tsv") for gz in ("", ".gz")]


@pytest.mark.parametrize("name", [*NAMES, "logs.parquet"])
@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_message_text_round_trips_in_every_format(save, name, by_row, seed):
    rng, expected, records = random.Random(seed), {}, []
    for number in range(8):
        roles = [*rng.choices(["user", "assistant"], k=rng.randint(0, 4)), "assistant", "user"]
        messages = [{"role": role, "content": rng.choice(AMBIGUOUS_TEXTS)} for role in roles]
        reward = rng.choice([None, 0.0, -1.5, 2.25])
        expected[f"0{number}"] = (messages, reward)
        episode_fields = {"conversation_id": f"0{number}", "reward": reward}
        rows = [episode_fields | message | {"turn": i} for i, message in enumerate(messages)]
        records += rows if by_row else [episode_fields | {"messages": messages}]
    rng.shuffle(records)
    encoding, delimiter = rng.choice(["utf-8", "utf-8-sig"]), rng.choice([None, ";"])
    episodes = Logs(save(records, name, encoding, delimiter))
    assert {e.id: (e.messages, e.total_reward) for e in episodes} == expected


def test_json_lines_as_people_save_them(read):
    messy = {"Messages": [{"Role": "User ", "Content": USER["content"]}, REPLY], "reward": "1,0"}
    text = "\r\n".join(["\ufeff", json.dumps(VALID_RECORD), "  ", json.dumps(messy), ""])
    assert read(text) == read(text, "logs.json") == read([VALID_RECORD, VALID_RECORD])


def test_a_spreadsheet_as_people_save_it(read):
    lines = [
        "sep=;",
        ";;;",
        "Conversation ID; Role ;TEXT;Reward;",
        "",
        "7;HUMAN;a;",
        "7;Bot;b;1,250;",
    ]
    [episode] = read("\r\n".join(lines), "logs.csv")
    assert (episode.id, episode.rewards) == ("7", [1.25])
    assert [message["content"] for message in episode.messages] == ["a", "b"]


def test_a_title_and_spaces_after_the_commas_are_not_data(read):
    text = 'Chats,\n# Exported today, by hand\nprompt, completion\nq, "a, b"\n'
    assert read(text, "logs.csv") == read([{"prompt": "q", "completion": "a, b"}])


def test_tab_separated_text_need_not_be_quoted(read):
    [episode] = read('prompt\tcompletion\n"Hi" he said\t"Bye\n', "logs.tsv")
    assert [message["content"] for message in episode.messages] == ['"Hi" he said', '"Bye']


@pytest.mark.parametrize("document", [VALID_RECORD, {"version": 1, "data": [VALID_RECORD]}])
def test_a_json_document_may_be_one_conversation_or_wrap_many(read, document):
    assert read(json.dumps(document, indent=1), "logs.json") == read([VALID_RECORD])


def test_a_steps_or_tools_list_is_not_read_as_records(read):
    document = {"steps": [{"observation": "q", "action": "a"}] * 2, "tools": [{"type": "function"}]}
    [episode] = read(json.dumps(document), "logs.json")
    assert len(episode.turns) == 2


def test_parquet_gives_no_tool_call_the_arguments_of_another(read):
    calls = [
        {"function": {"name": "f", "arguments": arguments}} for arguments in ({"x": 1}, {"y": "a"})
    ]
    records = [{"messages": [USER, REPLY | {"tool_calls": [call]}]} for call in calls]
    assert read(records, "logs.parquet") == read(records)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '\n\n{"messages": [', "line 3: invalid JSON"),
        ("a.jsonl", "[" * 100_000, "line 1: invalid JSON: recursion limit"),
        ("a.jsonl", "", "no conversation"),
        ("a.json", '[\n{"messages": }]', "invalid JSON.* line 2"),
        ("a.csv", "prompt,completion\na,b\n\nc,d,e\n", "line 4: 3 cells under 2"),
        ("a.csv", 'prompt,completion\na,b\nc,"d\ne,f\n', "line 3: unexpected end"),
        ("a.csv", "prompt,prompt,completion\na,b,c", "two columns named 'prompt'"),
        ("a.csv", 'prompt,completion,reward\na,b,"1,250"', "line 2: .*fraction in some countries"),
        ("a.parquet", "text", "a.parquet: .*[Pp]arquet"),
        ("a.xlsx", "text", "must end in .jsonl"),
    ],
    ids=lambda value: value[:25],
)
def test_an_invalid_file_is_reported_with_its_cause(read, name, text, message):
    with pytest.raises(GametapeError, match=message):
        read(text, name)


def test_a_truncated_archive_is_rejected(save):
    path = save([VALID_RECORD] * 50, "logs.jsonl.gz")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(GametapeError, match="ended before"):
        list(Logs(path))


@pytest.mark.parametrize("name", ["logs.jsonl", "logs.json", "logs.csv"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_non_utf8_encoding_is_rejected(save, name, encoding):
    with pytest.raises(GametapeError, match="line 1: not UTF-8"):
        list(Logs(save('{"é": 1}', name, encoding)))


@pytest.mark.parametrize("name", ["logs.jsonl", "logs.json", "logs.csv"])
def test_text_over_a_size_limit_is_rejected(read, monkeypatch, name):
    monkeypatch.setattr(formats, "MAX_LINE_CHARACTERS", 20)
    monkeypatch.setattr(formats, "MAX_DOCUMENT_CHARACTERS", 20)
    with pytest.raises(GametapeError, match="longer than 20"):
        read([VALID_RECORD], name)


def test_a_directory_or_glob_lists_log_files_in_natural_order(save, tmp_path):
    expected = [
        save([VALID_RECORD], f"a[1]/{name}") for name in ("b/x.csv", "p-2.jsonl", "p-10.jsonl")
    ]
    for other in (".hidden.json", "_meta/x.json", "notes.txt", "dataset_info.json"):
        save("{}", f"a[1]/{other}")
    assert find_source(str(tmp_path / "a[1]")).files == expected
    assert find_source(f"{tmp_path}/**/p-*").files == expected[1:]


class MockHubHandler(BaseHTTPRequestHandler):
    """A dataset of one file, whose content is its commit."""

    def do_GET(self):
        self.server.requested_paths.append(self.path)
        commit = next(
            (c for c in ("a" * 40, "b" * 40) if c in self.path), self.server.latest_commit
        )
        content = json.dumps(VALID_RECORD | {"id": commit}).encode()
        file = {"type": "file", "path": "data/train.jsonl", "size": len(content), "oid": commit}
        info = {"id": "acme/chats", "sha": commit, "siblings": [{"rfilename": file["path"]}]}
        listing = json.dumps([file] if "/tree/" in self.path else info).encode()
        body = content if "/resolve/" in self.path else listing
        self.send_response(200 if "acme/chats" in self.path else 404)
        for header in {
            "X-Repo-Commit": commit,
            "ETag": commit,
            "Content-Length": len(body),
        }.items():
            self.send_header(*map(str, header))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    with HTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.latest_commit, server.requested_paths = "a" * 40, []
        for name in ("HUGGINGFACE_CO_URL_TEMPLATE", "ENDPOINT"):
            url = f"http://127.0.0.1:{server.server_port}"
            monkeypatch.setattr(
                constants, name, getattr(constants, name).replace(constants.ENDPOINT, url)
            )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_hub_dataset_follows_its_latest_commit_unless_one_is_named(hub):
    assert find_source("acme/chats").commit == "a" * 40
    hub.latest_commit = "b" * 40
    assert find_source("acme/chats").commit == "b" * 40
    assert [episode.id for episode in Logs("acme/chats")] == ["b" * 40]
    [episode] = Logs(f"hf://datasets/acme/chats@{'a' * 40}/data/train*")
    assert episode.id == "a" * 40
    with pytest.raises(GametapeError, match="Hub did not give"):
        find_source("acme/other")


@pytest.mark.parametrize("typo", ["dta/logs.jsonl", "data/lgos", "a/b/c"])
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, tmp_path, typo):
    (tmp_path / "data").mkdir()
    with pytest.raises(GametapeError, match=r"no such file or directory$"):
        find_source(typo)
    assert not hub.requested_paths
