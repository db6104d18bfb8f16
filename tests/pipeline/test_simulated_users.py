import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

USER_RESPONSES = {"go": "yes", "stop": "no"}


class UserHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        content = USER_RESPONSES.get(messages[-1]["content"], "?") + " [END]"
        self.send_response(200 if messages[0]["content"].startswith("You are Ann.") else 400)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_both_kinds_of_user_prefer_the_better_policy(create_project):
    project, rng = create_project(), random.Random(0)
    replies = rng.choices(list(USER_RESPONSES), [1, 3], k=600)
    lines = (json.dumps(["red", reply, USER_RESPONSES[reply]]) for reply in replies)
    (project.directory / "data/logs.jsonl").write_text("\n".join(lines))
    component = {"source": "pattern", "options": {"regex": "yes", "role": "user"}}
    with ThreadingHTTPServer(("127.0.0.1", 0), UserHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}"
        project.update_params(
            methods=["filtered_sft"],
            simulated_users=["clone", "endpoint"],
            data={"path": "data/logs.jsonl"},
            env={"name": None},
            rewards={"components": {"outcome": component}},
            critic={"joint": {"max_steps": 0}},
            filtered_sft={"fit": {"learning_rate": 5e-3}},
            user_clone={"learning_rate": 1e-2, "epochs": 4, "min_steps": 150},
            user_endpoint={"url": url, "model": "m", "persona": "You are Ann."},
        )
        try:
            project.run_pipeline()
        finally:
            server.shutdown()

    scores = project.read_output("evaluation/metrics.json")
    for user in ("clone", "endpoint"):
        assert (
            scores["sft"][f"with_{user}_return"]
            < 0.2
            < 0.7
            < scores["filtered_sft"][f"with_{user}_return"]
        )
    assert (
        "Rollouts with the clone"
        in (project.directory / "outputs/evaluation/report.html").read_text()
    )
