"""`make schema`: writes the config's JSON Schema, for editors."""

import json

from airflow_provider_pgreconcile.engine.config import FullConfig

from .binaries import ROOT

PATH = ROOT / "docs/config.schema.json"


def render() -> str:
    return json.dumps(FullConfig.model_json_schema(), indent=2) + "\n"


if __name__ == "__main__":
    PATH.write_text(render(), encoding="utf-8")
