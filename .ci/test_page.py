"""The HTML report in headless Chromium. Set $TOKSHARD_PAGE_SHOTS to a folder for screenshots."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import tokshard
from tests.conftest import ROOT
from tests.draw_report import launch
from tests.made_reports import (
    AWKWARD,
    TOKENS,
    incomplete,
    large,
    publish,
    report_of,
    saying,
    shard_at,
)
from tests.morning import (
    BAD_IDS,
    HALVED,
    MENDED,
    MISSING,
    SHORT,
    name,
    scan,
    two_nights,
    write_shard,
)
from tests.writers import EOT, VOCAB
from tokshard.cli.main import run
from tokshard.core.findings import Example, found

LENGTHS = (0, 0, 0, 2, 90, 800, 9000, 52000, 140000, 210000, 160000, 61000, 9000, 0, 3, 0)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """A folder with the pages of two mornings. By the second, one shard was added and one fixed."""
    folder = tmp_path_factory.mktemp("it's a set")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert two_nights("--report", "first.html", "--report", "first.json") == 1
        shutil.copy(name(5), "data/a_first.bin")
        write_shard(BAD_IDS[9])
        os.remove(name(1499))
        assert scan("--report", "second.html", "--ignore", "duplicate-shard") == 1
        shutil.move("data/a_first.bin", "a_first.bin")
    return folder


@pytest.fixture
def morning(visit, nights, tmp_path):
    def open_page(fragment="", night="first", **options):
        shutil.copy(nights / f"{night}.html", tmp_path / "report.html")
        return visit(None, fragment, **options)

    return open_page


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report's page, which must neither fetch, complain nor open a dialog."""
    file, surprises = tmp_path / "report.html", []

    def open_page(report, fragment="", width=1200, **options):
        if report:
            publish(report, file)
        viewport = {"width": width, "height": 900}
        page = browser.new_page(viewport=viewport, offline=True, **options)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda surprise: surprises.append(surprise))
        page.on("request", lambda r: r.url.startswith(file.as_uri()) or surprises.append(r.url))
        page.goto(file.as_uri() + fragment)
        return page

    open_page.surprises = surprises
    yield open_page
    for context in browser.contexts:
        context.close()
    assert surprises == []


@pytest.fixture
def five(monkeypatch):
    monkeypatch.chdir(ROOT / "fixtures")
    paths = [f"damaged/{rule}" for rule in ("out-of-vocab", "constant-run", "bad-pointers")]
    paths += ["healthy/llmc/train_000000.bin", "healthy/llmc/train_000001.bin"]
    return replace(tokshard.scan(paths, vocab=VOCAB, eot=EOT), document_lengths=LENGTHS)


def listed(page):
    return page.locator(".finding > summary code:visible").all_text_contents()


def targets(page):
    return page.locator(".target > summary code, p.target code").all_text_contents()


def fragment(page):
    return "#" + page.url.partition("#")[2]


def cell(page, number):
    return page.locator(f"#map a[title^='{name(number)}:']")


def finding(page, number):
    return page.locator(".finding").filter(has_text=name(number))


def scrolled(page):
    return page.evaluate("Math.round(scrollY)")


def on_screen(locator):
    return locator.evaluate("e => (y => y > -2 && y < innerHeight)(e.getBoundingClientRect().top)")


@pytest.mark.parametrize("script", [True, False])
def test_the_verdict_is_first_and_all_is_readable(visit, five, script):
    page = visit(five, java_script_enabled=script)
    assert page.inner_text("body").startswith("FAILED: 2 errors and 1 warning in 5 shards")
    assert page.locator("#map a").count() == 5
    assert sorted(listed(page)) == sorted(each.path for each in five.findings)
    assert page.is_visible("#filters") == page.locator(".copy").first.is_visible() == script
    for each in five.findings:
        assert each.advice == page.inner_text(f"[data-rule={each.rule}] > .advice")


def test_a_scan_without_shards(visit):
    page = visit(incomplete())
    assert page.inner_text("body").startswith("INCOMPLETE")
    assert listed(page) == ["absent/*.bin"]


def test_marks_lie_where_the_faults_are(visit):
    places = {
        "zero-fill": ([Example(token_offset=TOKENS // 4, length=TOKENS // 2)], 1),
        "truncated": ([Example(token_offset=TOKENS)], 1),
        "out-of-vocab": ([Example(token_offset=n) for n in range(9)], 1234),
    }
    findings = [found(rule, "a", "m", "a", at, count=n) for rule, (at, n) in places.items()]
    page = visit(report_of([shard_at("a", "error")], findings))
    spans = page.locator("summary path").evaluate_all("""marks => marks.flatMap(mark => {
        const box = mark.getBoundingClientRect(), bar = mark.parentNode.getBoundingClientRect();
        return [box.left, box.right].map(x => (x - bar.left) / bar.width);
    })""")
    assert spans == pytest.approx([0.25, 0.75, 0.99, 1, 0, 0.01], abs=0.005)
    assert page.locator(".located").all_inner_texts() == ["Only the first 5 of 1,234 are located."]


def test_lengths_sources_the_cache_and_what_was_not_checked(visit):
    shards = [shard_at("a", source="web", cached=True), shard_at("b", not_checked=("range",))]
    page = visit(report_of(shards, document_lengths=(1, 0, 6, 3, 0)))
    rows = [row.split() for row in page.locator("#lengths tr").all_inner_texts()[1:]]
    assert [" ".join(row) for row in rows] == [
        "0 1 10.0%",
        "1 0 0.0%",
        "2 to 3 6 60.0%",
        "4 to 7 3 30.0%",
    ]
    assert page.inner_text("#sources tr:last-child") == "web\t0\t0\t1\t100,000,000\t143,210"
    cached, unchecked = page.locator("#shards small").all_text_contents()
    assert cached.endswith("from the scan cache")
    assert unchecked.endswith("not checked: range")
    assert visit(report_of(shards)).locator("#lengths").count() == 0


def test_filters(visit):
    report = large(120, damaged_every=2)
    page, last = visit(report), report.findings[-1]
    assert len(listed(page)) == len(report.findings)

    page.select_option("#severity", "warning")
    warnings = [each.path for each in report.findings if each.severity == "warning"]
    assert sorted(listed(page)) == sorted(warnings)
    assert page.locator("#map a:not(.dim)").count() == len(set(warnings))
    assert page.inner_text("#matches").startswith(f"{len(warnings)} findings")

    page.locator(f"#rules [href='#rule={last.rule}']").click()
    assert set(listed(page)) == {f.path for f in report.findings if f.rule == last.rule}
    page.select_option("#rule", "")
    for text in (last.path.upper(), last.examples[0].context):
        page.fill("#q", text)
        assert set(listed(page)) == {last.path}


def test_the_keyboard_leads_from_the_map_to_a_shard(visit):
    report = large(300, damaged_every=2)
    page = visit(report)
    page.locator("#steps .copy").last.focus()
    for key in ("Tab", "ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    start, below = page.locator("#map a").nth(1), page.locator(":focus")
    assert below.bounding_box()["x"] == start.bounding_box()["x"]
    assert below.bounding_box()["y"] > start.bounding_box()["y"]
    page.keyboard.press("Tab")
    assert page.locator("#q:focus").count() == 1
    for key in ("Shift+Tab", "End", "Enter"):
        page.keyboard.press(key)
    assert report.shards[-1].path in page.inner_text("#caption")
    assert targets(page) == [report.shards[-1].path]
    assert on_screen(page.locator(".target:focus"))


class TestTheMorningAfter:
    """On 1,500 shards, of which 63 are damaged and one is missing."""

    def test_what_is_new(self, morning):
        page = morning()
        assert page.inner_text("#reach") == (
            "56 shards with errors · 7 shards with warnings · 1 shard missing"
        )
        assert page.locator("#news dt").all_inner_texts() == [
            *("3 findings new", "1 finding worse", "1 finding gone"),
            *("1 shard added", "4 shards changed", "1 shard lost"),
        ]
        assert f"out-of-vocab in {name(MENDED)}" in page.inner_text("#news")
        page.select_option("#standing", "new")
        assert listed(page) == [*map(name, HALVED), "the set"]

    def test_a_finding_has_an_address(self, morning):
        page = morning()
        finding(page, BAD_IDS[30]).locator("summary").click()
        assert fragment(page) == f"#shard={name(BAD_IDS[30])}&finding=out-of-vocab"
        for address in (fragment(page), fragment(page).replace("/", "%2F")):
            elsewhere = morning(address)
            assert targets(elsewhere) == [name(BAD_IDS[30])]
            assert on_screen(elsewhere.locator(".target[open] .command"))

    def test_it_also_works_without_the_script(self, morning):
        page = morning(java_script_enabled=False)
        cell(page, BAD_IDS[30]).click()
        page.click(":target a")
        assert page.inner_text(":target summary") == name(BAD_IDS[30])

    def test_a_filter_has_an_address(self, morning):
        page = morning()
        page.select_option("#rule", "zero-fill")
        page.fill("#q", "00061")
        elsewhere = morning(fragment(page))
        assert listed(elsewhere) == listed(page) == [name(610), name(611), name(612)]
        assert [elsewhere.input_value(each) for each in ("#q", "#rule")] == ["00061", "zero-fill"]
        assert on_screen(elsewhere.locator("#filters"))

    def test_yesterdays_links_after_a_rescan_of_a_changed_set(self, morning):
        def today(link):
            link.click()
            return morning(fragment(yesterday), night="second")

        yesterday = morning()
        for number in (BAD_IDS[20], 700):
            page = today(cell(yesterday, number))
            assert (targets(page), page.is_visible("#notice")) == ([name(number)], False)
        assert targets(today(cell(yesterday, MISSING))) == ["the set"]
        page = today(finding(yesterday, BAD_IDS[9]).locator("summary"))
        assert page.inner_text("#notice") == (
            f"{name(BAD_IDS[9])} has no out-of-vocab finding in this report. Its status is: ok."
        )
        assert (targets(page), on_screen(page.locator("#notice:focus"))) == ([], True)
        assert "missing" in today(cell(yesterday, 1499)).inner_text(".target")

    @pytest.mark.parametrize(
        ("address", "told"),
        [
            ("#shard=<b>x%E2%80%AE%FF", "<b>x\\u{202e}\ufffd is not in this report."),
            ("#finding=shard-gap&about=0", "That shard-gap finding is not in this report"),
            ("#rule=bit-rot", "No finding of this report matches “bit-rot”"),
        ],
    )
    def test_a_lost_target_is_announced(self, morning, address, told):
        page = morning(address)
        assert page.inner_text("#notice").startswith(told)
        assert (len(listed(page)), page.locator("#notice *").count()) == (64, 0)

    def test_a_filter_that_hides_a_healthy_shard_says_so(self, morning):
        page = morning()
        page.select_option("#rule", "truncated")
        page.fill("#q", "train_000700")
        assert page.inner_text("#hint").startswith("The other filters hide 1 file with this text.")
        page.click("#hint a")
        assert page.locator("#shards p:visible code").all_inner_texts() == [name(700)]
        assert not page.is_visible("#hint")
        page.click("#clear")
        assert (len(listed(page)), page.input_value("#q")) == (64, "")

    def test_like_findings_are_grouped_and_none_is_hidden(self, morning, nights):
        page = morning()
        findings = json.loads((nights / "first.json").read_text())["findings"]
        paths = [each["path"] or "the set" for each in findings]
        assert sorted(listed(page)) == sorted(paths)
        assert page.locator("article .count").all_inner_texts()[:3] == [
            *("1 finding", "2 findings", "48 findings")
        ]
        assert page.locator(".advice").count() == page.locator("article").count() == 7
        find = "paths => paths.every(path => window.find(path, true, false, true))"
        assert page.evaluate(find, paths)

        shown = "all => all.filter(each => each.checkVisibility()).map(each => each.textContent)"
        assert len(page.locator(".message").evaluate_all(shown)) < 20
        page.emulate_media(media="print")
        printed = page.locator(".message").evaluate_all(shown)
        assert sorted(printed) == sorted(each["message"] for each in findings)

    def test_back_from_the_map_leads_to_what_was_left(self, morning):
        page = morning()
        page.evaluate("scrollTo(0, 333)")
        cell(page, 1400).click()
        assert scrolled(page) > 10_000
        page.go_back()
        assert (scrolled(page), targets(page), page.is_visible("#shards p")) == (333, [], False)
        assert page.get_attribute(":focus", "title") == f"{name(1400)}: ok"
        page.go_forward()
        assert on_screen(page.locator(".target"))

    def test_the_filters_and_the_list_agree_after_any_return(self, morning):
        def state():
            opened = page.locator(".finding[open]").count()
            return page.input_value("#rule"), page.input_value("#q"), listed(page), opened

        page = morning()
        page.select_option("#rule", "zero-fill")
        of_the_rule = state()
        page.locator("#q").press_sequentially("0006")
        finding(page, 611).locator("summary").click()
        left, position = state(), scrolled(page)
        assert left == ("zero-fill", "0006", [name(610), name(611), name(612)], 1)

        page.goto("about:blank")
        page.go_back()
        assert (state(), scrolled(page)) == (left, position)
        page.reload()
        assert (state(), scrolled(page)) == (left, position)
        cell(page, HALVED[0]).click()  # which the filters hide
        assert (page.input_value("#rule"), targets(page)) == ("", [name(HALVED[0])])
        page.go_back()
        assert state() == left
        page.go_back()
        assert state() == of_the_rule

    @pytest.mark.parametrize("has_clipboard", [True, False])
    def test_the_copied_commands_run(self, morning, has_clipboard, tmp_path):
        page, copied = morning(permissions=["clipboard-read", "clipboard-write"]), []
        page.evaluate("() => { window.board = navigator.clipboard }")
        if not has_clipboard:
            page.evaluate("Object.defineProperty(navigator, 'clipboard', { value: undefined })")
        finding(page, HALVED[0]).locator("summary").click()
        for button in page.locator(".copy:visible").all():
            button.click()
            expect(button).to_have_text("Copied")
            copied.append(page.evaluate("board.readText()"))
        assert [line.split()[:2] for line in copied[1:]] == [
            ["tokshard", verb] for verb in ("show", "repair", "show")
        ]
        program = f'tokshard() {{ "{sys.executable}" -m tokshard "$@"; }}'
        script = "\n".join([program, copied[0], copied[1], copied[3]])
        shown = subprocess.run(["sh", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
        assert "bad:60000" in shown.stdout
        assert f"{name(HALVED[0])}  token 3,000" in shown.stdout

    def test_loss_is_drawn_against_what_was_promised(self, morning):
        page = morning()
        for number, share in ((HALVED[0], 1 / 2), (SHORT, 1 / 3)):
            bar = finding(page, number).locator(".bar.short")
            held = bar.locator("rect").bounding_box()["width"] / bar.bounding_box()["width"]
            assert held == pytest.approx(share, abs=0.01)
        titles = page.locator("#map a").evaluate_all("all => all.map(each => each.title)")
        assert [title.partition(":")[0] for title in titles] == [*map(name, range(1500))]
        assert (
            page.get_attribute("#map .missing", "title") == f"{name(MISSING)}: missing, shard-gap"
        )

    def test_a_fold_keeps_the_keyboards_place(self, morning):
        page = morning()
        for fold in (finding(page, BAD_IDS[30]), page.locator("#shards")):
            fold.locator("summary").focus()
            page.keyboard.press("Enter")
            assert on_screen(fold.locator("summary:focus"))
            page.keyboard.press("Tab")
            assert fold.locator("a:focus, button:focus").count() == 1

    def test_on_a_phone_each_fault_fits_a_finger(self, morning):
        page = morning(width=360, has_touch=True)
        sides = "all => all.map(each => Math.min(each.offsetWidth, each.offsetHeight))"
        assert page.locator("#map a:not(.ok)").evaluate_all(sides) == [24] * 64
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        cell(page, 611).tap()
        assert targets(page) == [name(611)]

    @pytest.mark.parametrize("width", [360, 1200])
    def test_the_caption_is_in_sight_wherever_the_map_is(self, morning, width):
        page = morning(width=width)
        page.set_viewport_size({"width": width, "height": 400})
        for number in (0, 1499):
            cell(page, number).focus()
            expect(page.locator("#caption")).to_have_text(f"{name(number)}: ok")
            expect(page.locator("#caption")).to_be_in_viewport(ratio=1)


def test_the_bad_token_is_highlighted(visit, tmp_path):
    tokenizer = ROOT / "fixtures/healthy/llmc/byte_tokenizer.bin"
    shard, report = ROOT / "fixtures/damaged/out-of-vocab", tmp_path / "report.html"
    run(["scan", str(shard), "--vocab=50257", f"--tokenizer={tokenizer}", f"--report={report}"])
    excerpt = visit(None).locator("[data-rule=out-of-vocab] samp").first
    assert excerpt.inner_text() == "cket of »⟦65436⟧ater wil"
    assert excerpt.locator("mark").inner_text() == "⟦65436⟧"


def test_a_gap_whose_shards_have_no_names_is_a_hole_too(visit):
    page = visit(report_of([shard_at("a")], [found("shard-gap", None, "m", "a", count=7)]))
    page.click("#map .missing")
    assert (targets(page), page.inner_text("#reach")) == (["the set"], "7 shards missing")


def test_only_a_clean_scan_has_a_green_banner(visit):
    def banner(shards, *findings):
        page = visit(report_of([shard_at("sound"), *shards], findings))
        colour = page.evaluate("getComputedStyle(document.querySelector('header')).borderLeftColor")
        return colour, page.inner_text("h1 strong"), *page.locator("#reach").all_inner_texts()

    error = found("truncated", "a", "m", "a")
    banners = [
        banner([]),
        banner([shard_at("a", "warning")], found("constant-run", "a", "m", "a")),
        banner([shard_at(path, not_checked=("range",)) for path in "ab"]),
        banner([shard_at("a", "error")], error),
        banner([shard_at("a", "error")], replace(error, in_baseline=True)),
    ]
    assert [each[1:] for each in banners] == [
        ("OK:",),
        ("OK, with warnings:", "1 shard with warnings"),
        ("OK, as far as checked:", "2 shards not fully checked"),
        ("FAILED:", "1 shard with errors"),
        ("OK, with known errors:", "1 shard with errors"),
    ]
    assert len({colour for colour, *_ in banners[:4]}) == 4
    assert banners[4][0] == banners[1][0]


def test_each_status_has_its_own_shape(visit):
    statuses = ["ok", "warning", "error", "skipped", "unreadable"]
    shards = [shard_at(status, status) for status in statuses] + [shard_at("noted")]
    page = visit(report_of(shards, [found("empty-document", "noted", "m", "a")]))
    shapes = "cells => cells.map(cell => getComputedStyle(cell, '::before').clipPath)"
    assert len(set(page.locator("#map a").evaluate_all(shapes))) == len(shards)


@pytest.mark.parametrize(("text", "shown"), AWKWARD.items(), ids=range(len(AWKWARD)))
def test_text_stays_text(visit, text, shown):
    tags = "[...document.querySelectorAll('*')].map(e => e.tagName + e.getAttributeNames())"
    page = visit(saying(text))
    assert page.evaluate(tags) == visit(saying("/a" if "/" in text else "a")).evaluate(tags)
    assert shown in listed(page)
    assert page.locator("samp").all_text_contents() == [shown] * 3
    assert page.text_content("#sources code") == shown
    assert page.locator("#map a").first.get_attribute("title") == f"{shown}: error, out-of-vocab"
    page.fill("#q", shown)
    assert shown in listed(page)
    page.locator("#map a").first.click()
    assert targets(visit(saying(text), fragment(page))) == [shown]


def test_the_policy_admits_no_other_script(visit):
    page = visit(large(1))
    page.evaluate("""() => document.body.append(
        Object.assign(document.createElement("script"), { text: "window.ran = true" }))""")
    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in visit.surprises.pop().text


@pytest.mark.parametrize("size", ["5", "5000", "5000-damaged"])
def test_it_is_quick_and_fits_any_screen(visit, five, size, tmp_path):
    every = 1 if "damaged" in size else 97
    report = five if size == "5" else replace(large(5000, every), document_lengths=LENGTHS)
    publish(report, tmp_path / "report.html")
    looks = {
        "light": {},
        "dark": {"color_scheme": "dark"},
        "narrow": {"width": 360},
        "no-script": {"java_script_enabled": False},
    }
    papers = set()
    for look, options in looks.items():
        began = time.monotonic()
        page = visit(None, **options)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert time.monotonic() - began < 15  # generous, for a busy machine
        assert page.locator("#map a").count() == len(report.shards)
        papers.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        if folder := os.environ.get("TOKSHARD_PAGE_SHOTS"):
            top = page.evaluate("document.getElementById('findings').offsetTop")
            page.set_viewport_size(page.viewport_size | {"height": top + 900})
            page.screenshot(path=Path(folder, f"{size}-{look}.png"))
        page.close()
    assert len(papers) == 2
