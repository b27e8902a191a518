"""The report, in a real browser, as Markdown and as JUnit XML."""

import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import HOSTILE, INTEGER_RECIPROCAL, OLD_CPU, PADDED_MAX_POOL, case_of, crasher_of, hostile, ortfuzz, stored

from ortfuzz.fuzz.store.store import Store


@pytest.fixture(scope="module")
def folder(examiner, tmp_path_factory):
    """A store with two known crashers, one of them hostile, and a run that adds new ones."""
    folder = tmp_path_factory.mktemp("store")
    stored(folder, hostile(crasher_of(examiner(OLD_CPU), case_of(PADDED_MAX_POOL))))
    stored(folder, crasher_of(examiner(OLD_CPU), case_of(INTEGER_RECIPROCAL)))
    ortfuzz(
        "run",
        "--ort",
        OLD_CPU,
        "--generator",
        "signed_pair",
        "--cases",
        150,
        "--seed",
        0,
        "--no-catalogue",
        "--out",
        folder,
    )
    assert ortfuzz("report", folder, "--markdown", folder / "r.md", "--junit", folder / "r.xml").status == 0
    return folder


@pytest.mark.xdist_group("report")
def test_the_page_needs_no_network_puts_new_first_and_keeps_names_as_text(folder):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 420, "height": 800})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((folder / "report.html").as_uri())
        states = page.locator(".state").all_inner_texts()
        assert (states[0], states[-2:]) == ("new", ["known", "known"])
        assert (len(requests), page.locator("script").count()) == (1, 0)
        finding = page.locator(".finding", has_text="Pad_Fusion")
        finding.locator("summary").first.click()
        assert finding.locator("pre").first.inner_text() == HOSTILE
        before, after = (graph.locator("text").all_text_contents() for graph in finding.locator(".graph").all())
        assert ({"Pad", "MaxPool", "kernel_shape=[2, 2]", "float[1,1,2,2]"} <= {*before}, after) == (True, ["MaxPool"])

        shown, states_filter = page.locator(".finding:visible"), page.get_by_role("radiogroup", name="State")
        states_filter.get_by_label("known").check()
        assert shown.locator(".state").all_inner_texts() == ["known", "known"]
        states_filter.get_by_label("all").check()
        assert shown.count() == len(states)
        folders = page.locator(".folder", has_text="onnxruntime/core/optimizer/qdq_transformer")
        folders.locator("summary").first.click()
        assert "qdq_s8_to_u8.cc" in folders.first.inner_text()
        never = page.locator("#never a").all_inner_texts()
        assert never and not any(each.endswith("qdq_s8_to_u8.cc") for each in never)
        assert page.locator(".curve circle").count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 420


@pytest.mark.xdist_group("report")
def test_markdown_and_junit_hold_every_crasher_as_text(folder):
    count = len(Store(folder).read().crashers)
    html = MarkdownIt().enable("table").render((folder / "r.md").read_text())
    assert (html.count("<tr>"), "<script" in html) == (count + 1, False)
    suite = ElementTree.parse(folder / "r.xml").find("testsuite")
    assert (len(suite), len(suite.findall("*/failure"))) == (count, count - 2)
    assert any("<script>" in each.get("message") for each in suite.findall("*/skipped"))


@pytest.mark.parametrize("option", [("--junit", ""), ("--out", ".")])
def test_a_folder_is_refused_as_an_output(tmp_path, option):
    run = ortfuzz("report", tmp_path, *option, cwd=tmp_path)
    assert (run.status, "is a folder" in run.text) == (2, True)
