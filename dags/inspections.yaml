name: field-audit
tables:
  - source_table: "public.*"
    column_settings:
      damage: {normalizer: normalize_casing, severity: high}
      visited: {normalizer: normalize_date, date_order: dmy}
      ward: {normalizer: normalize_devanagari_digits}
      phone: {normalizer: normalize_phone_number, mask: true}
