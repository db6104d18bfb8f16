"""The report, in a real browser."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from gametape.evaluation.credit import Credit
from gametape.evaluation.critic_quality import measure_critic_quality
from gametape.evaluation.report import write_report
from tests.support import create_episode

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs chromium on PATH")
MARKUP = "</p></style><script>document.title=1</script><img src=x.png> {{ 7*7 }} &amp;\n  \"'"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    (directory / "policy.csv").write_text("step,loss\n1,3\n2,1\n")
    logged_episode = create_episode(MARKUP, "won", "x" * 1500, "lost", rewards=[0, 1], name=MARKUP)
    credits = [Credit(logged_episode, np.array([0.0, 1.0]), np.array([1.0, 0.5]))]
    scores = {
        "logs": {"return": 0.0, "low": -0.1, "high": 0.1, "evidence": "logs"},
        "archer": {"return": 0.5, "low": 0.3, "high": 0.7, "evidence": "offline_estimate"},
        "ilql": {"return": None, "low": None, "high": None, "reason": "too strange"},
    }
    parts = ({"sft": directory}, [(logged_episode, 1)], {"archer": [MARKUP]}, credits)
    write_report(directory / "report.html", scores, measure_critic_quality(credits, 1), *parts)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page(offline=True)
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        page.goto((directory / "report.html").as_uri())
        yield page


def test_log_text_stays_text_and_nothing_is_fetched(page):
    assert page.title() == "gametape report" and page.requested == [page.url]
    assert page.locator("script, img").count() == 0
    assert page.locator("p").all_inner_texts().count(MARKUP) == 3


def test_turns_are_coloured_by_their_advantage(page):
    def read_colour(text):
        style = "turn => getComputedStyle(turn).backgroundColor"
        value = page.locator("div.turn", has_text=text).evaluate(style)
        return [float(part) for part in value.strip(")").split()[1:] if part != "/"]

    (red, _, blue, strong), (other_red, _, other_blue, weak) = (
        read_colour("won"),
        read_colour("lost"),
    )
    assert blue > red and other_red > other_blue and strong == pytest.approx(2 * weak, abs=0.02)


def test_returns_are_drawn_to_scale_and_a_missing_one_is_explained(page):
    logs, archer = (line.bounding_box() for line in page.locator(".interval line").all())
    assert logs["x"] + logs["width"] < archer["x"]
    assert archer["width"] == pytest.approx(2 * logs["width"], rel=0.15)
    assert "too strange" in page.locator("tr", has_text="ilql").inner_text()
    assert page.locator("polyline").bounding_box()["height"] > 50


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
