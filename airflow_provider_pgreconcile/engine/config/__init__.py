from .accept import Accept
from .aggregates import AggregateEntry, Measure, Window
from .databases import Database, Target
from .environment import escaped
from .load import ConfigSource, load_config, read_as_of
from .model import Config, FullConfig
from .tables import ColumnSettings, PairedTables, Policy, RepairPolicy, RowPolicy, TableEntry, Until

__all__ = [
    "Accept",
    "AggregateEntry",
    "ColumnSettings",
    "Config",
    "ConfigSource",
    "Database",
    "FullConfig",
    "Measure",
    "PairedTables",
    "Policy",
    "RepairPolicy",
    "RowPolicy",
    "TableEntry",
    "Target",
    "Until",
    "Window",
    "escaped",
    "load_config",
    "read_as_of",
]
