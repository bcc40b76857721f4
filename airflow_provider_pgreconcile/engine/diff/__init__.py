"""What differs between two tables now: locate it, fetch it, classify it. It knows nothing of earlier runs."""
