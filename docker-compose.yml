# Airflow with this provider, the two demo databases and the example DAGs. For trying things out: it has no login.
name: pgreconcile-demo

x-postgres: &postgres
  image: postgres:18
  environment:
    POSTGRES_PASSWORD: demo
  healthcheck:
    # Over TCP, which the server opens only once the demo data is loaded.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
    interval: 2s
    retries: 60

services:
  central:
    <<: *postgres
    ports: ["127.0.0.1:55432:5432"]
    volumes: ["./dev/demo_data/1_both.sql:/docker-entrypoint-initdb.d/1_both.sql:ro"]

  device:
    <<: *postgres
    ports: ["127.0.0.1:55433:5432"]
    volumes: ["./dev/demo_data:/docker-entrypoint-initdb.d:ro"]

  airflow:
    build:
      context: .
      dockerfile_inline: |
        FROM apache/airflow:3.4.1
        COPY --chown=airflow:root pyproject.toml README.md LICENSE /tmp/provider/
        COPY --chown=airflow:root airflow_provider_pgreconcile /tmp/provider/airflow_provider_pgreconcile
        RUN pip install --no-cache-dir apache-airflow==3.4.1 /tmp/provider
    command: standalone
    depends_on:
      central: {condition: service_healthy}
      device: {condition: service_healthy}
    environment:
      AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
      AIRFLOW__CORE__LOAD_EXAMPLES: "false"
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS: "true"
      AIRFLOW_CONN_CENTRAL: postgresql://postgres:demo@central:5432/postgres
      AIRFLOW_CONN_DEVICE: postgresql://postgres:demo@device:5432/postgres
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./dags:/opt/airflow/dags:ro"]
