import re
import shlex

import pytest
import yaml

from airflow_provider_pgreconcile.engine.config import (
    Accept,
    AggregateEntry,
    ColumnSettings,
    FullConfig,
    Measure,
    TableEntry,
    Until,
    Window,
    load_config,
)
from dev.binaries import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_key_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    keys = {
        key
        for model in (FullConfig, TableEntry, ColumnSettings, Until, Accept, AggregateEntry, Measure, Window)
        for key in model.model_fields
    }
    assert {key for key in keys if f"`{key}`" not in text} == {"databases"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")], ids=lambda page: page.name)
def test_each_piece_of_config_is_valid(page, monkeypatch):
    for name in ("AUDIT_PASSWORD", "SOURCE", "TARGET"):
        monkeypatch.setenv(name, "x")
    for piece in map(yaml.safe_load, blocks(page, "yaml")):
        is_of_a_table = piece.keys() <= TableEntry.model_fields.keys()
        rest = {"databases": {"source": {"host": "a"}, "target": {"host": "b"}}, "tables": [{"source_table": "t"}]}
        assert load_config(rest | ({"tables": [{"source_table": "t", **piece}]} if is_of_a_table else piece)).tables


def test_each_python_example_builds_its_tasks():
    from airflow.providers.smtp.notifications.smtp import SmtpNotifier
    from airflow.sdk import DAG

    from airflow_provider_pgreconcile import operators
    from airflow_provider_pgreconcile.task_group import PgReconcileTaskGroup

    known = {**vars(operators), "SmtpNotifier": SmtpNotifier, "PgReconcileTaskGroup": PgReconcileTaskGroup}
    for example in (
        *blocks("README.md", "python"),
        *blocks("docs/airflow.md", "python"),
        blocks("docs/deployment.md", "python")[-1],
    ):
        with DAG("outer") as outer:
            exec(example, scope := dict(known))
        assert len(scope.get("dag", outer).tasks) == 4


@pytest.mark.parametrize(
    ("page", "codes"),
    [("docs/repair.md", [1, 0, 0, 0, 1]), ("docs/from-other-tools.md", [1, 0]), ("README.md", [0, 1, 1])],
)
def test_the_commands_run_as_they_are_written(page, codes, dbs, pgreconcile, monkeypatch):
    table = "CREATE TABLE {} (id int PRIMARY KEY, status text, total int); INSERT INTO {} VALUES (1, 'a', 1);"
    dbs.load(
        "".join(table.format(name, name) for name in ("orders", "inspections")),
        "UPDATE orders SET total = 2; UPDATE inspections SET total = 2",
    )
    words = {"$SOURCE": dbs.source.url, "$TARGET": dbs.target.url}
    for name, url in words.items():
        monkeypatch.setenv(name[1:], url)
    found = []
    for line in (line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("pgreconcile")):
        if " init " not in line:  # as the reader would fill it in
            dbs.config_file("orders").write_text(
                next(iter(blocks(page, "yaml")), dbs.config_file("orders").read_text())
            )
        done = pgreconcile(*(words.get(word, word) for word in shlex.split(line, comments=True)[1:]))
        if done.out.startswith("Repair"):
            words["ID"] = done.out.split()[1]
        found.append(done.code)
    assert found == codes


def test_with_fail_on_never_differences_exit_with_zero(pgreconcile, inspections, inspections_entry):
    assert pgreconcile("run", "--config", inspections.config_file(inspections_entry, fail_on="never")).code == 0


def test_the_api_examples_print_what_they_show(dbs, capsys, monkeypatch):
    dbs.load("CREATE TABLE orders (id int PRIMARY KEY, total int); INSERT INTO orders VALUES (1, 1)")
    dbs.source.sql("UPDATE orders SET total = 2")
    monkeypatch.chdir(dbs.config_file("orders").parent)
    for example, output in zip(blocks("docs/api.md", "python"), blocks("docs/api.md", "text"), strict=True):
        exec(example, {})
        assert capsys.readouterr().out == output
