from .accept import Accept
from .databases import Database, Target
from .load import ConfigSource, load_config
from .model import Config, FullConfig
from .tables import ColumnSettings, Policy, TableEntry, Until

__all__ = [
    "Accept",
    "ColumnSettings",
    "Config",
    "ConfigSource",
    "Database",
    "FullConfig",
    "Policy",
    "TableEntry",
    "Target",
    "Until",
    "load_config",
]
