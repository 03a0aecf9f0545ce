# The rules expect the workers to be scraped under a job whose name starts with "fomostream", one job for each topic.
groups:
  - name: fomostream
    rules:
      - alert: FomostreamIncident
        # Without the instance, so that an incident that moves to another worker stays one alert.
        expr: max by (job, id, kind, key, column) (fomostream_incident_open{kind="outlier"})
        labels:
          severity: critical
        annotations:
          summary: "{{ or $labels.key $labels.job }}: {{ or $labels.column \"a record\" }} is out of line."
          runbook: "The incident's lines give the values. If all is well, run: fomostream verdict {{ $labels.id }} normal"

      - alert: FomostreamKeySilent
        expr: max by (job, id, kind, key) (fomostream_incident_open{kind="silent"})
        labels:
          severity: critical
        annotations:
          summary: "{{ or $labels.key $labels.job }} has missed many of its usual records."
          runbook: Check the device and its link. If keys are retired now and then, set --forget-after.

      - alert: FomostreamIncidentsOverCap
        expr: sum by (job) (fomostream_incidents_over_cap) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} more open incidents than have alerts of their own."
          runbook: So many at once have a common cause. The incident topic or file lists them all.

      - alert: FomostreamOutlierRateHigh
        # This pages nobody. It notices a change across the fleet that is too faint for any one key's incident.
        # The count keeps a handful of records on a slow stream from firing it.
        expr: |
          sum by (job) (rate(fomostream_outliers_total[5m]))
            / sum by (job) (rate(fomostream_records_total{status="scored"}[5m]))
            > 5 * max by (job) (fomostream_alpha)
          and sum by (job) (increase(fomostream_outliers_total[5m])) >= 10
        for: 5m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.job }} is flagging {{ $value | humanizePercentage }} of records, over 5 times alpha."
          runbook: Read the reason field of the flagged records. If the change is intended, it is adopted after adapt_after records.

      - alert: FomostreamStreamSilent
        # A worker that has not had a record yet counts from its start.
        expr: |
          time() - max by (job) (
            fomostream_last_record_timestamp_seconds > 0
            or process_start_time_seconds{job=~"fomostream.*"}
          ) > 600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has had no record for 10 minutes."
          runbook: If there is no lag, the producers have stopped. If there is, read the worker's log.

      - alert: FomostreamLagGrowing
        expr: |
          sum by (job) (fomostream_consumer_lag_records) > 1000
          and deriv(sum by (job) (fomostream_consumer_lag_records)[5m:15s]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} is falling behind its topic."
          runbook: Add workers, up to one for each partition, or give each more cores.

      - alert: FomostreamRecordsRejected
        expr: sum by (job) (increase(fomostream_records_total{status="rejected"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has rejected records in the last 10 minutes."
          runbook: Rejected records are in the output with their cause in the reason field. Fix the producer, or raise --max-keys.

      - alert: FomostreamRecordsSkipped
        # A worker that starts behind retention has counted them before its first scrape.
        expr: |
          sum by (job) (
            increase(fomostream_skipped_records_total[10m]) > 0
            or fomostream_skipped_records_total unless fomostream_skipped_records_total offset 10m
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "Records of {{ $labels.job }} were deleted before they could be scored."
          runbook: The worker's log has their offsets. Keep the input topic longer, or add workers.

      - alert: FomostreamStuckInWarmup
        expr: |
          sum by (job) (fomostream_warming_keys) > 0.5 * sum by (job) (fomostream_keys)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Most contexts of {{ $labels.job }} have been in warm-up for 30 minutes."
          runbook: Each key needs its own warm-up. Lower --warmup, start from --context, or check that --key is not a unique id.

      - alert: FomostreamBrokerUnreachable
        expr: fomostream_broker_connected == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach Kafka."
          runbook: Check the broker, the network and the credentials. The worker resumes by itself, and loses nothing.

      - alert: FomostreamWorkerDown
        expr: up{job=~"fomostream.*"} == 0 or absent(up{job=~"fomostream.*"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A fomostream worker is not answering, or none can be found.
          runbook: The last line of the worker's log names the cause. Other workers in its group take over its partitions.
