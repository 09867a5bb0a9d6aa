"""Drives the HTML report in headless Chromium."""

import json
import os
import shutil

import pytest

webdriver = pytest.importorskip("selenium.webdriver")
pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")), reason="needs chromium and chromedriver"
)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900"
)


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), *["--no-sandbox"] * is_root]:
        options.add_argument(flag)
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('profile')}")
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.get("about:blank")
        driver.get_log("browser")  # what the start page said is not the report's
        yield driver


@pytest.fixture
def page(chromium, full_report):
    chromium.get(full_report.as_uri())
    yield chromium
    assert chromium.get_log("browser") == []


def find(page, selector):
    return page.find_element("css selector", selector)


def texts(page, selector):
    script = """return [...document.querySelectorAll(arguments[0])]
        .filter(each => each.checkVisibility()).map(each => each.textContent.trim())"""
    return page.execute_script(script, selector)


def scores_column(page, number):
    return texts(page, f"#tables details:first-of-type td:nth-child({number})")


def test_the_page_asks_for_nothing_else_and_shows_every_picture(page, full_report):
    events = [json.loads(entry["message"])["message"] for entry in page.get_log("performance")]
    sent = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    asked = {each["request"]["url"] for each in sent if each["documentURL"] == full_report.as_uri()}
    assert {url for url in asked if not url.startswith("data:")} == {full_report.as_uri()}
    widths = page.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert widths == [1400] * 8 + [200] * 5


def test_the_finding_comes_first_and_the_command_last(page):
    sections = page.execute_script("return [...document.querySelectorAll('section')].map(each => each.id)")
    assert sections == ["finding", "tables", "figures", "captions", "reproduce"]
    assert "Recall@5" in find(page, ".headline").text
    assert find(page, "#reproduce pre").text == "capsweep run simulated.yaml"


def test_a_column_sorts_by_value_with_empty_cells_last(page):
    heading = find(page, "#tables th button[title='CIDEr']")
    for is_descending in (True, False):
        heading.click()
        *scored, empty = scores_column(page, 10)
        means = [float(text.split()[0]) for text in scored]
        assert (means, empty) == (sorted(means, reverse=is_descending), "-")
        assert min(means) < 100 < max(means)  # so that the order of their text would differ


def test_the_filter_narrows_tables_and_captions(page):
    find(page, "#filter").send_keys("inter vocab=300")
    assert scores_column(page, 2) == ["interleave"] * 2
    assert scores_column(page, 4) == ["300"] * 2
    assert texts(page, ".card:first-child .arm") == [
        f"butd interleave {tags} vocab=300" for tags in ("pos", "ccg")
    ]


def test_the_browser_turns_its_pages(page):
    first = texts(page, ".card h3")
    assert not find(page, "#previous").is_enabled()
    find(page, "#next").click()
    assert find(page, "#position").text == "6–10 of 60"
    assert not set(first) & set(texts(page, ".card h3"))


def test_users_text_stays_text(page, awkward):
    assert (find(page, "h1").text, page.title) == (awkward, f"{awkward} · capsweep")
    find(page, "#search").send_keys("zebra")
    assert texts(page, ".card h3") == ["Image 7"]
    assert texts(page, ".card tr:nth-child(5) .word > *") == [
        "</script><b>bold</b>",
        r"S[dcl]\NP",
        "zebra",
        "<i>",
    ]
    assert texts(page, ".card b, .card i") == []


def test_a_narrow_window_scrolls_tables_and_not_the_page(page):
    page.set_window_size(500, 900)
    overflow = page.execute_script("return document.documentElement.scrollWidth - window.innerWidth")
    page.set_window_size(1280, 900)
    assert overflow <= 0
