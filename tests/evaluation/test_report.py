import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import call, lines_of, read_json, write_pairs

AWKWARD = [
    ("</script><script>window.ran = 1</script> ba", "<img src=x onerror='window.ran = 1'> {{ 7 * 7 }}"),
    ("שלום עולם", "مرحبا بالعالم"),
    ("ba " + "w" * 200, "今天天气很好"),
]


@pytest.fixture(scope="module")
def report(tmp_path_factory, trained, barely_trained):
    folder = tmp_path_factory.mktemp("report")
    pairs = [line.split("\t") for line in lines_of(trained.parent / "pairs.tsv")[:117]]
    data = write_pairs(folder / "pairs.tsv", AWKWARD + pairs)
    settings = f"checkpoint={trained}", f"baseline={barely_trained}", f"data.test={data}", f"hydra.run.dir={folder}"
    assert call("evaluate", *settings).code == 0
    return folder / "report.html"


@pytest.fixture
def page(page, report):
    page.goto(report.as_uri())
    return page


def column(page, number):
    return page.locator(f"#rows td:nth-child({number})").all_text_contents()


def test_scores_groups_and_the_verdict(page, report, trained):
    metrics = read_json(report.with_name("metrics.json"))
    assert f"{metrics['test/bleu']:.2f} ± {metrics['test/bleu_ci95']:.2f}" in page.inner_text("#scores")
    assert metrics["test/bleu_signature"] in page.inner_text("#scores")
    assert metrics["test/bleu_p_value"] < 0.05 and "better than" in page.inner_text("#verdict")
    held_out = lines_of(trained / "test/sources.txt") + lines_of(trained / "validation/sources.txt")
    unseen = 3 + len(set(held_out) & set(lines_of(report.with_name("sources.txt"))))
    assert metrics["test/seen_source_rate"] == pytest.approx(100 * (120 - unseen) / 120)
    assert re.search(rf"unseen\s+{unseen}\s", page.inner_text("#failures"))
    assert page.locator("#gained .change").count() == 5 and page.locator(".map").count() == 6


def test_text_stays_text_in_its_own_direction(page):
    assert list(zip(column(page, 2), column(page, 3), strict=True))[:3] == AWKWARD
    assert page.evaluate("window.ran") is None and page.locator("img").count() == 0
    assert page.get_by_text("שלום עולם").last.evaluate("node => getComputedStyle(node).direction") == "rtl"


def test_searching_sorting_paging_and_marks(page):
    page.click("#next")
    assert page.inner_text("#count") == "51–100 of 120"
    page.select_option("#order", "worst")
    scores = [float(re.match(r"\d+\.\d", text)[0]) for text in column(page, 5)]
    assert scores == sorted(scores)
    page.fill("#search", "天气")
    assert page.locator("#rows del").all_text_contents() == list("今天天气很好")
    page.fill("#search", "")
    page.select_option("#order", "best")
    assert page.locator("#rows tr").first.locator("del, ins").count() == 0


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_large_report_draws_one_page_of_rows(page, report):
    before, data, after = re.split(r'(?<=type="application/json">)(.*?)(?=</script>)', report.read_text("utf-8"))
    grown = json.loads(data, object_hook=lambda d: d | {k: v * 300 for k, v in d.items() if isinstance(v, list)})
    grown["missing"] = grown["extra"] = []
    grown["references"] = [grown["references"][0] * 300]
    Path("large.html").write_text(before + json.dumps(grown).replace("<", "\\u003c") + after, "utf-8")
    page.goto(Path("large.html").absolute().as_uri())
    assert page.inner_text("#count") == "1–50 of 36,000" and page.locator("#rows tr").count() == 50


def report_on(page, sources, references, outputs, *settings):
    for name, lines in (("a.txt", sources), ("b.txt", references), ("out.txt", outputs)):
        Path(name).write_text("\n".join(lines) + "\n", "utf-8")
    assert call("evaluate", "hypotheses=out.txt", "data.test=[a.txt,b.txt]", "hydra.run.dir=out", *settings).code == 0
    page.goto(Path("out/report.html").absolute().as_uri())


def test_a_missing_word_leads_to_the_users_own_lines_that_lack_it(page):
    references = ["I want to go", "", "Tomorrow is too late", "Go to Tom", "We go to town"]
    outputs = ["I want go", "", "Tomorrow is too late", "Go to Tom", "We go town"]
    Path("base.txt").write_text("x\n\nzebra\nx\nx\n")
    report_on(page, list("abcde"), references, outputs, "baseline=base.txt")
    assert "Skipped" in page.inner_text("#warnings") and "only 4 sentences" in page.inner_text("#warnings")
    page.click("[data-kind=missing][data-word=to]")
    assert column(page, 1) == ["1", "5"] and page.locator("#rows mark").all_text_contents() == ["to", "to"]
    page.click("#all")
    page.fill("#search", "zebra")
    assert column(page, 1) == ["3"]
    page.goto("data:text/html,elsewhere")
    page.go_back()
    # A browser may restore the field or empty it, and the rows must follow either way.
    rows = {"zebra": 1, "": 4}[page.input_value("#search")]
    page.wait_for_selector(f"#count:text('1–{rows} of {rows}')")


def test_a_sentence_runs_as_its_language_does(page):
    arabic = ["Tom يحب القراءة كثيرا", "مرحبا بالعالم الجميل"]
    report_on(page, ["Tom reads", "Hello"], arabic, arabic)
    cells = [page.locator(f"#rows td:nth-child({number}) div").first for number in (2, 3, 4)]
    assert [cell.evaluate("node => getComputedStyle(node).direction") for cell in cells] == ["ltr", "rtl", "rtl"]


def test_the_reports_own_sacrebleu_command_gives_its_scores(page):
    report_on(page, ["a", "b"], ["今天天气很好。", "我们明天去学校。"], ["今天天气不错。", "我们明天去学校。"])
    command = [sys.executable, "-m", *shlex.split(page.inner_text("#command")), "-b"]
    metrics, scores = read_json("out/metrics.json"), json.loads(subprocess.check_output(command, cwd="out"))
    assert scores == pytest.approx([metrics["test/bleu"], metrics["test/chrf"]], abs=0.01) and scores[0] > 50
