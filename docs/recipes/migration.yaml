name: migration-sign-off
strict: true                            # also checks that the new sequences are ahead of their columns
fingerprint: sha256

databases:
  source: {url: "${OLD_URL}"}
  target: {url: "${NEW_URL}"}

tables:
  - source_table: "public.*"            # with the schema's views, functions and extensions
  - {source_table: customers, column_mapping: {fullname: name}, min_rows: 1000}

accept:
  - {table: orders, column: id, kind: column_type, reason: Widened to bigint on purpose, expires: "${SIGN_OFF_BY}"}
  - {table: customers, key: [17], reason: Test account, expires: "${SIGN_OFF_BY}"}
