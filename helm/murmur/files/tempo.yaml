server:
  http_listen_port: 3200

distributor:
  receivers:
    otlp:
      protocols:
        http:
          endpoint: "0.0.0.0:4318"

ingester:
  # A task's spans arrive together, so Tempo need not wait for more before it lets a search find them.
  trace_idle_period: 1s
  flush_check_period: 1s
  max_block_duration: 5m
  lifecycler:
    min_ready_duration: 0s

compactor:
  compaction:
    block_retention: 336h

storage:
  trace:
    backend: local
    wal:
      path: /var/tempo/wal
    local:
      path: /var/tempo/blocks

usage_report:
  reporting_enabled: false
