from .load import ConfigSource, load_config
from .model import ColumnSettings, Config, Database, FullConfig, Policy, TableEntry

__all__ = ["ColumnSettings", "Config", "ConfigSource", "Database", "FullConfig", "Policy", "TableEntry", "load_config"]
