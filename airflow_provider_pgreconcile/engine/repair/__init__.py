"""The only code that writes to a database. docs/repair.md states each guard; start reading at `run.py`."""
