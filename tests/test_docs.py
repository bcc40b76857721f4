import re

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

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_example_config_is_valid(monkeypatch):
    monkeypatch.setenv("AUDIT_PASSWORD", "x")
    example, *_ = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/config.md").read_text(encoding="utf-8"), re.DOTALL)
    assert len(load_config(yaml.safe_load(example)).tables) == 2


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
