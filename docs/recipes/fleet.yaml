name: field-fleet
offline_grace: 7d
mismatch_grace: 72h                     # an edit on one side is on its way; a conflict is not

databases:
  source: {url: "${CENTRAL_URL}"}
  targets:
    device-01: {url: "${DEVICE_01_URL}", vars: {officer: 1}}
    device-02: {url: "${DEVICE_02_URL}", vars: {officer: 2}}
    device-03: {url: "${DEVICE_03_URL}", vars: {officer: 3}}

tables:
  - source_table: districts             # every device holds all of it
    min_rows: 1

  - source_table: surveys
    key_columns: uuid
    exclude_columns: [id]               # each database numbers its rows itself
    where: "officer = :'officer'"
    deleted_when: "deleted_at IS NOT NULL"
    until: {column: updated_at, age: 2h}

  - source_table: members               # a repeat group, tied to its survey by a local serial
    computed: {survey: "(SELECT uuid FROM surveys WHERE surveys.id = members.survey_id)"}
    key_columns: [survey, position]
    exclude_columns: [id, survey_id]
    where: "survey_id IN (SELECT id FROM surveys WHERE officer = :'officer')"
    deleted_when: "survey_id IN (SELECT id FROM surveys WHERE deleted_at IS NOT NULL)"

  - source_table: attachments
    computed: {photo_md5: "md5(photo)"}
    exclude_columns: [photo]
    where: "officer = :'officer'"
    allow_missing: target               # a device purges the photos that it has sent
