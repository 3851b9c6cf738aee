"""The HTML report, in Chromium."""

import base64
import io
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from pypdf import PdfReader
from selenium import webdriver
from selenium.webdriver.common.print_page_options import PrintOptions

from pudica.reports.advice import advice_for
from pudica.reports.comparison import compare
from pudica.reports.page import to_html
from pudica.reports.text import printable
from support.reports import HOSTILE, sample
from support.tools import ubuntu_release

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
# Ubuntu's Chromium is a snap. Its own driver finds it, and it has a /tmp of its own.
SNAP_DRIVER = shutil.which("chromium.chromedriver")
SNAP_FOLDER = Path.home() / "snap/chromium/common"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    if not SNAP_DRIVER:
        if ubuntu_release() and not shutil.which("chromium"):
            pytest.skip("this machine lacks Chromium's snap")
        options.binary_location = shutil.which("chromium")
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(SNAP_DRIVER or shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        yield driver


@pytest.fixture
def page(browser):
    """A file that the browser may read."""
    with tempfile.TemporaryDirectory(dir=SNAP_FOLDER if SNAP_DRIVER else None) as folder:
        yield Path(folder, "report.html")


@pytest.fixture
def show(browser, page):
    """Returns a function that finds elements."""

    def open_page(report, width=1100):
        page.write_text(to_html(report), "utf-8")
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get(page.as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield open_page
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def span(inner, outer):
    """Where one element lies within another, as fractions."""
    inner, outer = inner.rect, outer.rect
    fractions = (inner["x"] - outer["x"]) / outer["width"], inner["width"] / outer["width"]
    return pytest.approx(fractions, abs=0.01)


def test_the_verdict_comes_first_and_links_lead_to_the_fix(show, browser):
    find = show(sample())
    assert find("body")[0].text.startswith("FAIL")
    assert "A model is not hardware" in find("header")[0].text
    assert find(".grid td")[0].text == "fail model\ncaught: t"
    assert "not on hardware" in find("#limits")[0].text
    find(".grid a.fail")[0].click()
    assert len(find(":target .findings tbody tr")) == len(sample().cases[0].findings)
    find(":target .findings a")[0].click()
    assert find(":target + dd")[0].text == advice_for(sample().cases[0].findings[0]).fix
    ids = {element.get_attribute("id") for element in find("[id]")}
    assert {link.get_dom_attribute("href")[1:] for link in find("a")} <= ids


def test_the_map_and_the_plots_are_to_scale(show):
    find = show(sample())
    assert span(find("#case-0 .whole .hit")[0], find("#case-0 .whole")[0]) == (0.75, 0.1)
    for name, widths in (("cache_loads", [1000, 500, 0]), ("model_aborts", [1, 0.25])):
        plot = find(f"[data-name={name}] .plot")[0]
        bars = [bar.rect["width"] for bar in plot.find_elements("css selector", ".bar")]
        assert [bar / bars[0] * widths[0] for bar in bars] == pytest.approx(widths, rel=0.01)
    values = [value.text for value in find("[data-name=transactions] .value")]
    assert values == ["9000", "0", "unavailable"]
    assert len(find("[data-name=transactions] .bar")) == 2
    assert find("[data-name=other] table")
    assert not find("[data-name=other] .plot")


def test_markup_stays_text(show):
    find = show(compare(sample(), sample(HOSTILE)))
    assert find(".reason")[0].text == printable(HOSTILE)
    assert not find("img, script, a[href^=http]")
    assert find("#changes [data-change=new]")


@pytest.mark.parametrize("width", [360, 1100])
def test_long_names_do_not_widen_the_page(show, browser, width):
    show(compare(sample(), sample("long" * 60)), width)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width


def test_it_prints_whole(show, browser):
    report = sample()
    columns = [replace(report.cases[2], attack=f"column-{n}") for n in range(12)]
    show(replace(report, cases=report.cases + columns))
    pdf = PdfReader(io.BytesIO(base64.b64decode(browser.print_page(PrintOptions()))))
    pages = [" ".join(page.extract_text().split()) for page in pdf.pages]
    assert pages[0].startswith(f"1 / {len(pages)} FAIL")
    for wanted in ("column-11", "does not show", "Reviewed by"):
        assert wanted in pages[0]
    for wanted in ("ab" * 32, "TAA", "The seed is 7", "Remove the fallback", "unavailable"):
        assert wanted in " ".join(pages)
    assert len(pages) < 8
