"""From a table of messages and a table of outcomes to a champion, without a simulator."""

import csv
import json
import random

import pytest

SECRET = "ann@example.org"
STATUS_BY_REPLY = {"go": "Solved", "stop": "Open", "left": "Open"}


@pytest.fixture(scope="module")
def project(create_project):
    project, rng = create_project(), random.Random(0)
    messages, outcomes = [("Ticket", "Speaker", "Text")], [("ticket", "status")]
    for ticket in range(1500):
        reply = rng.choices(list(STATUS_BY_REPLY), [1, 3, 1])[0]
        messages += [(ticket, "caller", f"red {SECRET}"), (ticket, "agent", reply)]
        outcomes += [(ticket, STATUS_BY_REPLY[reply])] * (ticket % 5 > 0)
    for name, rows in (("messages", messages), ("outcomes", outcomes)):
        with (project.directory / f"data/{name}.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=";").writerows(rows)
    status = {"name": "status", "values": {"solved": 1, "open": 0}}
    project.update_params(
        methods=["archer"],
        data={
            "path": "data",
            "outcomes": "data/outcomes.csv",
            "fields": {"conversation": "ticket"},
            "roles": {"caller": "user"},
        },
        env={"name": None},
        rewards={"components": {"outcome": {"source": "field", "options": status}}},
        archer={"actor": {"learning_rate": 5e-3}},
    )
    project.run_pipeline()
    return project


def test_the_better_policy_is_promoted_on_an_offline_estimate(project):
    scores, outcome, critic = (
        project.read_output(name)
        for name in ("evaluation/metrics.json", "promotion/metrics.json", "evaluation/critic.json")
    )
    assert scores["archer"]["return"] == pytest.approx(1, abs=0.05)
    assert scores["sft"]["return"] == pytest.approx(0, abs=0.05)
    assert scores["archer"]["drift"] > scores["sft"]["drift"] == 0
    assert (outcome["promoted"], outcome["evidence"]) == (True, "offline_estimate")
    assert critic["last_turn"]["explained_variance"] > 0.9


def test_the_report_shows_the_logs_without_their_secrets(project):
    report = (project.directory / "outputs/evaluation/report.html").read_text()
    assert "red [EMAIL_1]" in report and SECRET not in report


def test_explain_credits_the_reply_that_solves_the_ticket(project):
    command = ("gametape", "explain", "data/messages.csv", "--episodes", "30")
    episodes = json.loads(project.run_command(*command, "--json").stdout)
    advantages = {
        episode["messages"][1]["content"]: episode["messages"][1]["advantage"]
        for episode in episodes
    }
    assert advantages["go"] > 0.4 and advantages["stop"] < 0
    assert f"{advantages['go']:+.2g}  assistant  go" in project.run_command(*command).stdout


def test_inspect_reads_the_projects_logs_as_the_pipeline_does(project):
    summary = json.loads(project.run_command("gametape", "inspect", "data", "--json").stdout)
    assert summary["episodes"] == summary["redacted_emails"] == 1500
