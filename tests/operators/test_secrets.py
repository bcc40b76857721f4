from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from airflow.sdk import DAG, XComArg, literal, task_group
from airflow.sdk.definitions.xcom_arg import PlainXComArg

from airflow_provider_pgreconcile.engine.errors import ConfigError
from airflow_provider_pgreconcile.operators import PgReconcileOperator

AUDIT = {"task_id": "audit", "source_conn_id": "a", "target_conn_id": "b", "tables": [{"source_table": "t"}]}
SECRET = "{{ 6 * 7 }} hunter2"


@pytest.fixture
def rendered(monkeypatch):
    """Renders a task as a worker does. Each XCom is what the test says."""
    monkeypatch.setenv("SECRET", SECRET)

    def render(task, xcom=None, **params):
        monkeypatch.setattr(PlainXComArg, "resolve", lambda *_: xcom)
        task = task.prepare_for_execution()
        context = {"params": params, "task": task, "ti": Mock(map_index=0, _upstream_map_indexes={"up": None})}
        context |= {"dag": task.dag, "dag_run": SimpleNamespace(conf={})}
        task.render_template_fields(context)
        task = context["task"]
        assert "hunter2" not in repr([getattr(task, field) for field in task.template_fields])
        return task.load_config()

    return render


def fresh(text):
    """An equal text that is another object, as one from an XCom is."""
    return text.encode().decode()


def group(body):
    return task_group(group_id="each")(body)


def upstream():
    return XComArg(PgReconcileOperator(task_id="up"))


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    ("written", "param", "expected"),
    [
        ("${SECRET}", "", SECRET),
        ("$${SECRET}", "", "${SECRET}"),
        (literal("${SECRET}"), "", SECRET),
        (Path("${SECRET}"), "", SECRET),
        ("{{ params.p }}", "${SECRET}", "${SECRET}"),
        ("{{ params.p }}", "$${SECRET}", "$${SECRET}"),
        ("${{ params.p }}", "{SECRET}", "${SECRET}"),
        ("${SECRET}/{{ params.p }}", "${SECRET}", SECRET + "/${SECRET}"),
    ],
)
def test_only_the_authors_variables_are_expanded(rendered, native, written, param, expected):
    with DAG("d", render_template_as_native_obj=native):
        task = PgReconcileOperator(**AUDIT, vars={"v": written})
    assert rendered(task, p=param).vars == {"v": expected}


def test_a_param_that_is_a_whole_argument_is_not_expanded(rendered):
    with DAG("d", render_template_as_native_obj=True):
        task = PgReconcileOperator(**AUDIT, vars="{{ params.p }}")
    assert rendered(task, p={"v": "${SECRET}"}).vars == {"v": "${SECRET}"}


@pytest.mark.parametrize("way", ["argument", "expand", "expand_kwargs", "config"])
def test_an_xcom_is_not_expanded(rendered, way):
    given = {"v": fresh("${SECRET}")}
    with DAG("d", default_args={"output_dir": "${SECRET}"}):
        own = AUDIT | {"name": "${SECRET}"}
        task, xcom = {
            "argument": lambda: (PgReconcileOperator(**own, vars=upstream()), given),
            "expand": lambda: (PgReconcileOperator.partial(**own).expand(vars=upstream()), [given]),
            "expand_kwargs": lambda: (PgReconcileOperator.partial(**own).expand_kwargs(upstream()), [{"vars": given}]),
            "config": lambda: (PgReconcileOperator.partial(**own).expand(config=upstream()), [{"vars": given}]),
        }[way]()
    config = rendered(task, xcom)
    assert (config.vars, config.name, config.output_dir) == ({"v": "${SECRET}"}, SECRET, SECRET)


@pytest.mark.parametrize("way", ["expand", "expand_kwargs", "config", "group"])
def test_what_the_author_maps_over_is_expanded(rendered, way):
    given = {"v": "${SECRET}"}
    with DAG("d") as dag:
        {
            "expand": lambda: PgReconcileOperator.partial(**AUDIT).expand(vars=[given]),
            "expand_kwargs": lambda: PgReconcileOperator.partial(**AUDIT).expand_kwargs([{"vars": given}]),
            "config": lambda: PgReconcileOperator.partial(**AUDIT).expand(config=[{"vars": given}]),
            "group": lambda: group(lambda own: PgReconcileOperator(**AUDIT, vars=own)).expand(own=[given]),
        }[way]()
    assert rendered(dag.tasks[0]).vars == {"v": SECRET}


def test_no_way_to_give_a_config_dict_stores_its_password(run_dag, dbs):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY)")
    run = run_dag("config_dicts", config=dbs.settings(), source_conn_id=None, target_conn_id=None)
    assert (run.state, list(run.tasks.values())) == ("success", ["success"] * len(run.tasks))
    assert {"by_default", "expand", "expand_kwargs", "group.mapped"} == {name.split()[0] for name in run.tasks}
    assert "which may hold passwords" in run.metadata
    assert dbs.source.cluster.password not in run.metadata + run.log


def test_a_mapped_task_alone_protects_the_default_args():
    with DAG("d", default_args={"config": {"databases": {"source": {"password": "hunter2"}}}}) as dag:
        PgReconcileOperator.partial(task_id="audit").expand(name=["a"])
    assert "hunter2" not in repr(dag.default_args)


@pytest.mark.parametrize("output_dir", ["ftp://u:hunter2@h/{{ ds }}", "s3:/u:hunter2@b", literal("ftp://u:hunter2@h")])
@pytest.mark.parametrize(
    "define",
    [
        lambda own: PgReconcileOperator(**AUDIT, **own),
        lambda own: PgReconcileOperator(**AUDIT, output_dir="runs", dag=DAG("e", default_args=own)),
        lambda own: PgReconcileOperator.partial(**AUDIT, **own),
        lambda own: PgReconcileOperator.partial(**AUDIT).expand(output_dir=[own["output_dir"]]),
        lambda own: PgReconcileOperator.partial(**AUDIT).expand_kwargs([own]),
        lambda own: group(lambda output_dir: PgReconcileOperator(**AUDIT, output_dir=output_dir)).expand_kwargs([own]),
    ],
)
@pytest.mark.filterwarnings("ignore:Task .* was never mapped")
def test_a_password_in_the_output_dir_argument_is_refused(define, output_dir):
    with DAG("d"), pytest.raises(ConfigError, match="write the password as") as raised:
        define({"output_dir": output_dir})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "output_dir",
    [
        "ftp://u:${PASSWORD}@h/runs",
        "ftp://u:{{ conn.ftp.password }}@h:${PORT}/runs",
        "{{ params.scheme }}://store@bucket",
        "s3://store@bucket/{{ ts[:13] }}/a:b",
        "{{ var.value.get('dir', 's3://store@bucket') }}",
    ],
)
def test_an_output_dir_without_a_password_of_its_own_is_taken(output_dir):
    assert PgReconcileOperator(**AUDIT, output_dir=output_dir).output_dir == output_dir


def test_a_mapped_group_cannot_hand_on_a_config():
    with DAG("d"), pytest.raises(ConfigError, match="map the operator itself"):
        group(lambda config: PgReconcileOperator(**AUDIT, config=config)).expand(config=[{}])


def test_a_group_stores_neither_a_masked_var_nor_what_a_param_asks_for(run_dag, dbs):
    dbs.load("CREATE TABLE t AS SELECT 1 AS id, '9800000101' AS phone, '${SECRET}' AS note")
    table = {"source_table": "t", "column_settings": {"phone": {"mask": True}}, "min_rows": 1}
    table |= {"source_where": "phone = :'p'", "target_where": "note = :'n'"}
    given = {"p": "${PHONE}", "n": "{{ dag_run.conf.n }}"}
    options = ["--conf", '{"n": "${SECRET}"}']
    run = run_dag("group", {"PHONE": "9800000101", "SECRET": "hunter2"}, options, tables=[table], vars=given)
    assert (run.state, run.summary["verdict"]) == ("success", "pass")
    stored = run.metadata + run.log + "".join(path.read_text() for path in run.folder.glob("*.*"))
    assert ("9800000101" in stored, "hunter2" in stored) == (False, False)
