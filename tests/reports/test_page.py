"""In a real Chromium."""

import subprocess
import sys
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.reports import scenes

PHONE = {"viewport": {"width": 360, "height": 700}}


def keys(page, group="due"):
    return page.locator(f"#{group} tbody tr:visible td:nth-child(4) code").all_inner_texts()


def test_findings_are_sorted_filtered_and_expanded_by_keyboard(dbs, open_page):
    page = open_page(scenes.failed(dbs))
    assert keys(page)[:6] == ["1", "2", "3", "4", "50", "57"]  # by severity, then age
    assert keys(page, "pending") == keys(page, "formatting") == []

    for expected in (["1", "2", "3"], ["57", "50", "33"]):
        page.locator("#due").get_by_role("button", name="Key").press("Enter")
        assert keys(page)[:3] == expected
    page.locator("#pending summary").press("Enter")
    assert keys(page, "pending") == ["60"]

    page.get_by_label("Status").select_option("Overdue")
    assert keys(page) == ["57", "50"]
    page.get_by_label("Status").select_option("")
    page.get_by_label("Search").fill("100.01 AMOUNT")
    assert (keys(page), keys(page, "formatting")) == ([], ["40"])
    assert page.locator("output").inner_text().startswith("1 of the")


def test_what_differs_is_told_apart_without_javascript(dbs, open_page):
    page = open_page(scenes.failed(dbs), java_script_enabled=False)
    assert page.locator("h1").inner_text() == "Fail"
    assert not page.locator(".filters").is_visible()
    marked = [page.locator(f"#due-{n} mark").all_inner_texts() for n in (1, 2, 3)]
    assert marked == [["सी", "ङ्ग", "सि", "ङ"], ["··"], ["⟨U+200B⟩"]]
    assert page.locator("#due-4 i").all_inner_texts() == ["NULL", "empty text"]
    text = page.locator("main").inner_text()
    assert "answers $.house.walls[1]" in text
    assert "11 of 12 mismatches in district would vanish with normalize_casing" in text
    assert "98000" not in page.content()


@pytest.mark.parametrize("scene", ["clean", "failed", "incomplete", "fleet"])
def test_each_scene_is_accessible_in_both_themes_and_fits_a_phone(dbs, make_fleet, open_page, scene):
    audited = scenes.fleet(make_fleet, 9) if scene == "fleet" else getattr(scenes, scene)(dbs)
    for options in ({"color_scheme": "light"}, {"color_scheme": "dark", **PHONE}):
        page = open_page(audited, **options)
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        checked = Axe().run(page)
        assert checked.violations_count == 0, checked.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_command_is_copied_as_it_stands(pgreconcile, inspections, inspections_entry, browser):
    config = inspections.config_file(inspections_entry, vars={"x": ""})
    pgreconcile("run", "--config", config, "--var", "x=it's $(rm) <b>", "--html-output", "r.html")
    page = browser.new_page()
    page.goto(Path("r.html").resolve().as_uri())
    page.get_by_role("button", name="Copy").first.click()
    page.get_by_label("Search").press("Control+v")
    quoted = """'--var=x=it'"'"'s $(rm) <b>'"""
    assert page.get_by_label("Search").input_value().strip() == f"pgreconcile recheck --config={config} {quoted}"


def test_a_large_result_shows_every_table_and_stays_small(dbs):
    junk = "repeat(chr(1) || '<', 500) || n"
    wide = "".join(
        f"CREATE TABLE t{n} AS SELECT n AS id, {junk} AS a, {junk} AS b FROM generate_series(1, 300) n;"
        for n in range(9)
    )
    dbs.load(wide, target="".join(f"UPDATE t{n} SET a = 'x' || a, b = 'y' || b;" for n in range(9)))
    grave = {"source_table": "t0", "key_columns": "id", "severity": "critical"}
    page = Path(dbs.audit({"source_table": "public.*", "key_columns": "id"}, grave).report.html_location).read_text()
    assert len(page.encode()) < 5e6
    assert all(f'data-filter="table">public.t{n}<' in page for n in range(9))
    assert "</span> of 2,700" in page


def test_a_run_of_some_devices_does_not_pass_for_a_run_of_all(pgreconcile, make_fleet):
    config = make_fleet(2).load("CREATE TABLE t (id int)").config_file()
    done = pgreconcile("run", "--config", config, "--target", "d1", "--html-output", "r", "--markdown-output", "m")
    assert all("Only 1 of the config" in text for text in (done.out, Path("r").read_text(), Path("m").read_text()))


def test_json_that_holds_half_a_character(dbs):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, v json)",
        *(f"""INSERT INTO t VALUES (1, '{{"a": "{v}"}}')""" for v in ("x", r"\ud83d")),
    )
    assert r'v $.a: "x" vs "\ud83d"' in dbs.audit().terminal


def test_the_commands_work_from_any_folder(pgreconcile, inspections, inspections_entry, browser, tmp_path_factory):
    totals = {"name": "totals", "source_table": "inspections", "target_table": "inspection_reports"}
    inspections.config_file(inspections_entry, output_dir="runs", aggregates=[totals | {"measures": {"n": "count(*)"}}])
    pgreconcile("run", "--config=audit.yaml", "--table", "inspections", "totals", "--html-output", "r.html")
    page = browser.new_page()
    page.goto(Path("r.html").resolve().as_uri())
    shell = {"shell": True, "cwd": tmp_path_factory.mktemp("elsewhere"), "env": {"PATH": Path(sys.executable).parent}}
    assert [subprocess.call(line, **shell) for line in page.locator(".command pre").all_inner_texts()] == [1, 0]


def test_what_is_missing_or_unchecked_is_named_and_hides_no_mismatch(make_fleet, open_page):
    fleet = make_fleet(3).load("CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE visits (id int)")
    for name in ("d1", "d2"):
        fleet[name].sql("UPDATE t SET id = 2")
    fleet.audit("public.*")
    fleet.unplug("d1")
    fleet["d3"].sql("DROP TABLE visits")
    audited = fleet.audit("public.*")
    assert all(text in audited.report.headline() for text in ("target d1", "public.t on d2", "public.visits missing"))
    page = open_page(audited)
    assert "missing" in page.get_by_role("row", name="d3").inner_text()
    assert page.locator(".tiles div", has_text="Still open").locator("dd").inner_text() == "4"
    assert [point.missing for point in audited.report.trend] == [4, 4]


def test_a_lone_targets_trend_is_its_own(make_fleet):
    fleet = make_fleet(2).load("CREATE TABLE t AS SELECT 1 AS id")
    fleet["d1"].sql("UPDATE t SET id = 2")
    for name in ("d1", "d2", "d1"):
        fleet.dbs.target = fleet[name]
        audited = fleet.dbs.audit()
    assert [point.verdict for point in audited.report.trend] == ["fail", "fail"]


def test_the_rows_of_a_drill_down_have_no_age(dbs, open_page):
    page = open_page(scenes.failed(dbs))
    assert set(page.locator("#drill_down td:last-child").all_text_contents()) == {""}
