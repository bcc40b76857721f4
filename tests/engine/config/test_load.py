import itertools
import json
import re
from datetime import timedelta

import jsonschema
import psycopg
import pytest
import yaml

from airflow_provider_pgreconcile.engine.config import load_config
from airflow_provider_pgreconcile.engine.config.databases import LIBPQ_KEYWORDS
from airflow_provider_pgreconcile.engine.errors import ConfigError
from dev import config_schema

DATABASES = "databases:\n  source: {host: a}\n  target: {host: b}\n"
CLEAN = f"""{DATABASES}fail_on: high
tables:
  - source_table: résumés
    key_columns: [année]
    column_settings:
      état: {{normalizer: normalize_casing, severity: low}}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content):
        (tmp_path / "audit.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config("audit.yaml")

    return load


@pytest.fixture
def problems(load):
    def problems(content):
        with pytest.raises(ConfigError) as raised:
            load(content)
        return str(raised.value).splitlines()

    return problems


def test_every_problem_is_listed_with_its_line(problems):
    assert problems("""\
fail_on: hihg
databases:
  source: {hots: a}
  target: {host: b, password: "${UNSET_VARIABLE}"}
tables:
  - source_table: t
    key_colums: [id]
    where: "ward = :'wrd'"
    columns: [a]
    columns: [b]
    column_settings:
      a: {normalizer: normalize_kasing, severty: low}
  - key_columns: []
vars: {ward: 1}
""") == [
        "audit.yaml:1: fail_on must be 'low', 'medium', 'high', 'critical' or 'never'. Did you mean 'high'?",
        "audit.yaml:3: databases.source.hots is not a known key. Did you mean 'host'?",
        "audit.yaml:4: databases.target.password uses ${UNSET_VARIABLE}, which is not set. "
        "Set that environment variable.",
        "audit.yaml:7: tables[0].key_colums is not a known key. Did you mean 'key_columns'?",
        "audit.yaml:8: tables[0].where uses the var 'wrd', which is not set. Did you mean 'ward'?",
        "audit.yaml:10: tables[0].columns is also set on line 9. Keep one of the two.",
        "audit.yaml:12: tables[0].column_settings.a.normalizer[0] 'normalize_kasing' is unknown. "
        "Did you mean 'normalize_casing'?",
        "audit.yaml:12: tables[0].column_settings.a.severty is not a known key. Did you mean 'severity'?",
        "audit.yaml:13: tables[1].source_table is required.",
        "audit.yaml:13: tables[1].key_columns is empty. Name at least one column, or remove the key.",
    ]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("key_columns: ", "is empty"),
        ("missing_grace: 3", "is not a duration"),
        ("max_missing: 25", "less than or equal to 1"),
        ("where: 'a = 1; DROP TABLE t'", "semicolon"),
        ("where: 'a = 1) OR (true'", "unbalanced"),
        ("where: 'WHERE a = 1'", "starts with WHERE"),
        ('where: "a = \'x"', "never closed"),
        ("target_table: a.b.c", "is not name or schema.name"),
        ("target_table: 'other.*'", "must be a pattern"),
        ("column_settings: {a: {synonyms: sexx}}", "Did you mean 'sex'"),
        ("column_settings: {a: {tolerance: -1}}", "greater than or equal to 0"),
        ("column_settings: {a: {date_order: dmy}}", "needs normalizer"),
        ("until: {colum: at, age: 2h}", "Did you mean 'column'"),
    ],
)
def test_a_bad_entry_is_refused(problems, entry, cause):
    [problem] = problems(f"{DATABASES}tables:\n  - source_table: t\n    {entry}\n")
    assert cause in problem


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no settings"),
        ("tables:\n\t- a", "with spaces and not tabs"),
        ("tables:\n  - source_table: *.*", "starts with *"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (CLEAN.replace("{host: a}", "{host: a, password:hunter2}"), "space after the colon"),
        (CLEAN.replace("{host: a}", '{host: a, password: "hunter2}'), "is not valid YAML"),
        (CLEAN.replace("{host: a}", "{host: a, password: !hunter2 }"), "Put it in quotes"),
        (CLEAN.replace("{host: a}", "{host: a, password: x,hunter2}"), "holds a comma"),
        (CLEAN.replace("{host: a}", "{dbname: 'postgresql://u:hunter2@a/db'}"), "Put it under url"),
        (CLEAN.replace("{host: a}", "{password: ${PASSWORD}}"), "Put quotes around a variable"),
        (CLEAN.replace("{host: a}", "{password: '${PASSWORD:-hunter2}'}"), "gives a variable a default"),
        (CLEAN.replace("résumés", "postgresql://u:hunter2@a/db"), "A URL stands"),
        ("a: &a [x, x]\nb: &b [*b]", "once its aliases are expanded"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)), "500,000 values"),
        (f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 1000}]", "20,000,000 characters"),
        ("#" * 5_000_001, "larger than 5 MB"),
        ("a: " + "[" * 500, "levels deep"),
    ],
    ids=itertools.count(),
)
def test_a_bad_file_is_refused_without_quoting_it(problems, content, cause):
    message = "\n".join(problems(content))
    assert cause in message
    assert "hunter2" not in message


def test_yaml_does_not_retype_what_was_typed(load):
    config = load("""\
databases: {source: {host: a, password: 0123}, target: {host: b, password: 1e3}}
vars: {country: NO, at: 12:30}
strict: yes
tables: [{source_table: 2024, key_columns: no, columns: [on, null, 1.10], column_settings: {off: {mask: on}}}]
""")
    [entry] = config.tables
    assert (config.databases.source.password, config.databases.target.password) == ("0123", "1e3")
    assert config.vars == {"country": "NO", "at": "12:30"}
    assert (entry.source_table, entry.key_columns, entry.columns) == ("2024", ["no"], ["on", "null", "1.10"])
    assert entry.column_settings["off"].mask is entry.strict is True


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("\n", "\t\n"),
        CLEAN.replace("severity: low", "severity: low, synonyms: null") + "    column_mapping:\n",
        CLEAN.replace("high", "' High '").replace("host: a", "host: 'a '").replace("résumés", "' résumés '"),
    ],
    ids=["bom", "utf-16", "crlf", "blanks", "trailing-tabs", "unset-keys", "padded-values"],
)
def test_a_file_as_people_save_it_equals_a_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


def test_tables_inherit_the_policy_and_may_share_settings(load, monkeypatch):
    monkeypatch.setenv("GRACE", "1h 30m")
    first, second = load(f"""{DATABASES}missing_grace: ${{GRACE}}
tables:
  - &first {{source_table: a, where: "x = '$${{kept}}'"}}
  - {{<<: *first, source_table: b, missing_grace: 0}}
""").tables
    assert (first.missing_grace, second.missing_grace) == (timedelta(minutes=90), timedelta(0))
    assert (second.source_table, second.where) == ("b", "x = '${kept}'")


def test_every_keyword_of_libpq_is_known():
    assert {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()} <= set(LIBPQ_KEYWORDS)


def test_the_published_schema_is_current_and_tells_good_from_bad():
    of_decimals = re.compile(r' *"pattern": "\^\(\?!.*\n')  # only some versions of pydantic give it
    published, current = config_schema.PATH.read_text(encoding="utf-8"), config_schema.render()
    assert of_decimals.sub("", published) == of_decimals.sub("", current), "run: make schema"
    validator = jsonschema.Draft202012Validator(json.loads(config_schema.render()))
    validator.validate(yaml.safe_load(CLEAN.replace("host: a", "host: a, port: 5432") + "missing_grace: 0"))
    for wrong, right in (("key_colums", "key_columns"), ("hots", "host"), ("hihg", "high")):
        assert not validator.is_valid(yaml.safe_load(CLEAN.replace(right, wrong)))


FLEET = {"source": {"host": "a"}, "targets": {"x": {"host": "b", "vars": {"n": 1}}, "y": {"host": "c"}}}


def test_a_var_comes_from_the_command_line_then_the_target_then_the_top():
    settings = {"databases": FLEET, "vars": {"n": 0}, "tables": [{"source_table": "t"}]}
    assert [target.vars["n"] for target in load_config(settings).targets.values()] == ["1", "0"]
    assert [target.vars["n"] for target in load_config(settings, forced_vars={"n": "2"}).targets.values()] == ["2", "2"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"tables": [{"source_table": "t", "computed": {"c": ":'n'"}}]},
            "computed.c uses the var 'n', which is not set for y",
        ),
        ({"databases": FLEET | {"target": {"host": "b"}}}, "has both target and targets"),
        ({"databases": FLEET | {"targets": {"source": {"host": "b"}}}}, "a name such as device-07"),
        ({"databases": FLEET | {"targets": {"x": {"host": "b", "ofline_grace": 0}}}}, "Did you mean 'offline_grace'"),
        ({"databases": FLEET | {"targets": ["x"]}}, "databases.targets must hold keys and values"),
        ({"tables": [{"source_table": "t", "until": {"column": "at"}}]}, "needs age or time"),
        ({"tables": [{"source_table": "t", "until": {"time": "1/2/2027"}}]}, "is not a time"),
        ({"accept": [{"table": "t", "key": 1, "reason": "r"}]}, r"accept\[0\].expires is required"),
        ({"accept": [{"table": "t", "reason": "r", "expires": "2027-01-01"}]}, "must name either a row"),
    ],
)
def test_faults_in_a_fleets_config(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config({"databases": FLEET, "tables": [{"source_table": "t"}]} | settings)
