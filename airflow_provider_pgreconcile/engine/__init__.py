"""Compares databases. It knows nothing of Airflow or terminals. Start reading at `audit`."""
