"""Throwaway Postgres servers and Airflow installations, shared by the demo, the tests and the benchmarks."""
