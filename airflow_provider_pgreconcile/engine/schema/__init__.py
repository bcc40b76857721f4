"""The schema diff. Start reading at `compare`."""
