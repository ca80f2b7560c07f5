"""The report as headless Chromium shows it, with the network off."""

import shutil

import numpy as np
import pytest

from argda_scale.io.readers import MemoryReader
from tests.report.sample_fit import report, sample_fit

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
LABELS = ["<b>x</b>", "$x$", r"$\frac{$", "=1+1", "猫", "שלום", '"><img src=x>', "{{ 7 * 7 }}", "long " * 60]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield chromium
        chromium.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of a fit, and checks that it is whole and asks for no other file."""
    page = browser.new_page(offline=True)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def open_report(fit, **given):
        address = report(tmp_path, fit, **given).as_uri()
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert complaints == []
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7
        assert not page.locator("#panel table").is_visible()
        page.evaluate("document.querySelectorAll('section > details:only-child').forEach(part => part.open = true)")
        for width in (400, 1280):
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_report
    page.close()


def test_without_true_labels_there_is_no_accuracy(show):
    fit = sample_fit()
    fit.attention = fit.attention.copy()
    fit.attention[0, 4], fit.attention[2, 5], fit.attention[1, 0] = 0.25, 2, 0.5
    page = show(fit)
    assert page.locator("#accuracy, #confusion").count() == 0
    assert page.locator("#panel tbody").inner_text().split() == ["ARG-DA", "75.0%", "trees", "25.0%"]
    cells = page.locator("#attention td").all_inner_texts()
    assert {at: text for at, text in enumerate(cells) if text != "1.00"} == {1: "0.25", 8: "2.00", 12: "0.50"}
    assert page.locator("#resources tbody").inner_text().split() == ["search", "2.5", "s", "400MB"]


@pytest.mark.parametrize(
    ("changes", "given", "word", "green"),
    [
        ({}, {"warnings": ["Gaps were filled."]}, "Agrees", True),
        ({"baseline_labels": np.arange(90) % 2}, {}, "Unchecked", False),
        ({}, {"warnings": ["<b>a</b>", "b"], "doubts": ["<b>a</b>", "b"]}, "Doubtful", False),
    ],
)
def test_the_verdict_comes_first_and_is_green_only_if_nothing_can_be_lost(show, changes, given, word, green):
    page = show(sample_fit(**changes), **given)
    assert page.locator("h2").first.inner_text() == word
    color = page.locator("#verdict").evaluate("part => getComputedStyle(part).borderLeftColor")
    r, g, b = map(int, color.strip("rgb()").split(","))
    assert (g > max(r, b)) == green
    assert all(doubt in page.inner_text("#verdict") for doubt in given.get("doubts", ()))
    assert page.locator("#warnings li").all_inner_texts() == ["Gaps were filled."] * green


def test_true_labels_add_accuracy_and_the_confusion_matrix(show):
    fit = sample_fit(n_classes=2, n_rows=8, proba=MemoryReader(np.eye(2)[np.arange(8) % 2]))
    page = show(fit, classes=np.array([-1, 1]), true_labels=np.array([-1, -1, -1, -1, -1, 1, -1, 1]))
    assert page.inner_text("#accuracy") == "75.0%"
    assert (page.inner_text("#macro-f1"), page.inner_text("#auc")) == ("73.3%", "0.833")
    assert page.locator("#confusion td").all_inner_texts() == ["4", "2", "", "2"]


def test_users_text_stays_text(show):
    fit, classes = sample_fit(n_classes=len(LABELS)), np.array(LABELS)
    run = {"source": "data/<b>s", "target": "t\udcff.csv", "settings": {"<b>k</b>": "<b>v</b>"}}
    run["tuning"] = {"reason": "<b>r</b>"}
    page = show(
        fit,
        classes=classes,
        true_labels=classes[fit.labels],
        run=run,
        warnings=["<b>w</b>"],
        columns=LABELS[:8],
        ids=["<b>i</b>"] * 20,
    )
    assert sorted(page.locator("#differences tbody bdi").all_text_contents()) == sorted(LABELS[:8])
    assert page.locator("#review tbody th").all_inner_texts() == ["<b>i</b>"] * 10
    assert page.locator("b").count() == 0
    assert page.inner_text("h1") == r"<b>s → t\udcff.csv"
    assert page.locator("#warnings li").all_inner_texts() == ["<b>w</b>"]
    assert page.text_content("#settings p") == "<b>r</b>"
    for place in (".legend", "#classes", "#confusion thead", "#attention tbody >> nth=0"):
        assert page.locator(place).locator("bdi").all_text_contents() == LABELS


def test_long_ids_and_labels_cut_no_table_off(show):
    fit, classes, ids = sample_fit(), np.array([letter * 40 for letter in "abc"]), ["0123456789abcdef" * 4] * 20
    page = show(fit, classes=classes, true_labels=classes[fit.labels], ids=ids)
    page.set_viewport_size({"width": 1200, "height": 900})
    parts = page.locator("#review .scroll, #review th bdi, #classes .scroll")
    assert parts.evaluate_all("parts => parts.map(part => part.scrollWidth - part.clientWidth)") == [0] * 12


def test_the_tables_of_two_thousand_classes_stay_small(show):
    fit = sample_fit(n_classes=2000, n_rows=6000)
    page = show(fit, true_labels=fit.labels)
    assert page.locator("#classes tbody tr").count() == 500
    assert page.locator("#confusion td").count() == 20 * 20
    assert page.locator("#attention td").count() == 2 * 20 * 20
