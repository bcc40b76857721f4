databases:
  source: {conn_id: central}
  target: {conn_id: device}
strict: true
tables:
  - source_table: buildings
    column_settings:
      ward: {normalizer: normalize_devanagari_digits}
