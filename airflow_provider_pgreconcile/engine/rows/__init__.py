"""The row diff: locate what differs, fetch it, classify it. Start reading at `compare`."""
