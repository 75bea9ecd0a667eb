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

# A session may be sent long after it ran. By default, a search misses spans that were over 2 minutes old when they
# came, and looks among the latest arrivals only for the last 30 minutes. Both limits are raised to the retention.
query_frontend:
  search:
    query_ingesters_until: 336h

storage:
  trace:
    backend: local
    wal:
      path: /var/tempo/wal
      ingestion_time_range_slack: 336h
    local:
      path: /var/tempo/blocks

usage_report:
  reporting_enabled: false
