"""The HTML page in real Chromium."""

import shutil
from itertools import pairwise

import pytest

from bench.reporting.boards.filing import add_runs
from bench.reporting.boards.pages import write_boards
from tests.scores import AWKWARD_NAMES, clip_table, with_scores, write_run

TASK = "2023-dev"
SECONDS = [30.0, 4000.0, 5.0, 600.0]  # as text these would sort differently


@pytest.fixture(scope="module")
def opened(need, tmp_path_factory):
    """The page, and everything that it fetched, raised or popped up."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    need(chromium, "Chromium on the PATH")
    folder, clips = tmp_path_factory.mktemp("boards"), clip_table(TASK)
    for n, (name, seconds) in enumerate(zip(AWKWARD_NAMES, SECONDS, strict=True)):
        entry = {"seconds": seconds, "notes": [name], "hardware": '"><img src=x>'}
        write_run(folder / "out", TASK, name, with_scores(clips, skill=1 - 0.2 * n), entry=entry)
    write_run(folder / "out", TASK, "hasty", with_scores(clips, skill=2), preset="quick")
    add_runs(folder / "out", folder)
    write_boards(folder)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium) as browser,
    ):
        page, events = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True), []
        page.on("request", lambda request: events.append(request.url.rsplit("/", 1)[-1]))
        page.on("pageerror", lambda error: events.append(error))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.goto((folder / "index.html").as_uri())
        yield page.locator(f'[id="{TASK}"]'), events


def names(board):
    return board.locator(".system > th").all_inner_texts()[:5]


def test_the_page_is_self_contained_and_names_stay_text(opened):
    board, events = opened
    assert events == ["index.html"]
    assert sorted(names(board)) == sorted([*AWKWARD_NAMES, "hasty"])
    assert board.locator("script, img").count() == 0


def test_columns_sort_within_groups_and_details_follow_their_row(opened):
    board, _ = opened
    slowest = [name for _, name in sorted(zip(SECONDS, AWKWARD_NAMES, strict=True), reverse=True)]
    for title, expected in (("Time", slowest), ("Time", slowest[::-1]), ("Score", AWKWARD_NAMES)):
        board.locator("thead").get_by_role("button", name=title).click()
        assert names(board) == [*expected, "hasty"]
    details = board.locator(".details:visible")
    assert details.count() == 0
    board.get_by_role("button", name="a|b").click()
    assert "a|b" in details.inner_text()
    assert details.locator("th[scope=row]").all_inner_texts()[::6] == ["ToyCar", "valve"]


def test_the_chart_places_runs_by_time_and_score_with_legible_names(opened):
    board, _ = opened
    points = board.locator(".point").all()
    dots = [point.locator("circle").bounding_box() for point in points]
    labels = [point.locator("text").bounding_box() for point in points]
    assert [point.locator("text").text_content() for point in points[1:]] == AWKWARD_NAMES
    assert [dot["y"] for dot in dots] == sorted(dot["y"] for dot in dots)
    assert sorted(range(4), key=lambda n: dots[n + 1]["x"]) == sorted(
        range(4), key=SECONDS.__getitem__
    )
    assert all(a["y"] + a["height"] <= b["y"] for a, b in pairwise(labels))
