"""Check that two Postgres databases agree. Airflow imports this module at start-up, so it imports nothing."""

__version__ = "0.3.0"


def get_provider_info() -> dict[str, object]:
    return {
        "package-name": "airflow-provider-pgreconcile",
        "name": "PgReconcile",
        "description": "Check that two Postgres databases agree.",
        "versions": [__version__],
        "operators": [{"integration-name": "PgReconcile", "python-modules": [f"{__name__}.operators"]}],
        "sensors": [{"integration-name": "PgReconcile", "python-modules": [f"{__name__}.sensors"]}],
        "extra-links": [f"{__name__}.links.ReportLink"],
    }
