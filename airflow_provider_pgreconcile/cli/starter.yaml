# Check this file with: pgreconcile validate --config THIS_FILE --connect
databases:
  source:
    host: localhost
    port: 5432
    dbname: central
    user: postgres
    # password: "${SOURCE_PASSWORD}"      # from the environment; ~/.pgpass works too
  target:
    url: postgresql://postgres@localhost:5432/device

output_dir: pgreconcile-runs              # must last from run to run, or a missing row never becomes overdue
missing_grace: 72h                        # how long a row may stay on one side; 0 if output_dir does not last

# strict: true                            # for migrations and replicas: whatever would warn fails

tables:
  - source_table: "public.*"              # every table, each by its detected key

  # A named entry replaces the pattern's match of that table.
  # - source_table: inspections
  #   target_table: inspection_reports
  #   key_columns: [officer_name]
  #   exclude_columns: [synced_at]
  #   column_settings:
  #     damage_severity: {normalizer: normalize_casing, severity: high}
