name: replica
strict: true                            # no grace: what does not settle fails
settle: 10s                             # at least twice the usual lag
check_sequences: false                  # logical replication does not carry them

databases:
  source: {url: "${PRIMARY_URL}"}
  target: {url: "${REPLICA_URL}"}

tables:
  - source_table: "public.pgbench_*"
