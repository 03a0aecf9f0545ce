# The rules expect the workers to be scraped under a job whose name starts with "fomostream", one job for each topic.
groups:
  - name: fomostream
    rules:
      - alert: FomostreamIncident
        # Its value is the column's, and its severity the incident's. It keeps the key's own labels, and drops those that
        # can change, so that it stays one alert. Add any that your scrape puts on each worker, such as `pod`.
        expr: |
          max without (instance, column, direction, unit, text) (fomostream_incident_value{kind="outlier"})
            * on (job, id) group_left (column) max by (job, id, column) (fomostream_incident_open)
        annotations:
          summary: |-
            {{ $own := printf "{job=%q,id=%q}" $labels.job $labels.id -}}
            {{ $seen := print "fomostream_incident_value" $own | query | first -}}
            {{ $usual := print "fomostream_incident_expected" $own | query | first -}}
            {{ define "cell" }}{{ if .Labels.text }}{{ .Labels.text }}
              {{- else if eq .Value .Value }}{{ printf "%.15g" .Value }}{{ .Labels.unit }}{{ else }}no value{{ end }}{{ end -}}
            {{ or $labels.key $labels.job }}:
            {{- if $seen.Labels.column }} {{ if $seen.Labels.unit }}the rate of {{ end }}{{ $seen.Labels.column }} is {{ $seen.Labels.direction }}:
              {{- " " }}{{ template "cell" $seen }}, expected {{ template "cell" $usual }}.
            {{- else }} its records are unusual, though no one column stands out.{{ end }}
            {{- range print "max(fomostream_incident_start_timestamp_seconds" $own ") > 0" | query }} Since {{ humanizeTimestamp .Value }}.{{ end }}
            {{- " " }}Incident {{ $labels.id }}.
          # The incident's page, or without --ui a graph in Prometheus. On Kafka it goes by who holds the id's partition,
          # since after a rebalance the last holder may show the incident for a minute more.
          graph: |-
            {{- $holds := reReplaceAll "^p|-.*" "" $labels.id | printf "fomostream_consumer_lag_records{job=%q,partition=%q}" $labels.job }}
            {{- $shows := printf "fomostream_incident_open{job=%q,id=%q}" $labels.job $labels.id }}
            {{- with printf "fomostream_ui_info and on (job, instance) (%s or on (job) %s)" $holds $shows | query -}}
            {{ . | first | label "url" }}/incidents/{{ $labels.id }}
            {{- else }}{{ $externalURL }}{{ printf "{__name__=~'fomostream_incident_value|fomostream_incident_expected',id=%q}" $labels.id | graphLink }}{{ end }}
          runbook: |-
            {{ with printf "fomostream_verdict_info{job=%q}" $labels.job | query -}}
            If all is well, run: fomostream verdict {{ $labels.id }} normal {{ . | first | label "arguments" }}
            {{- else }}The incident's lines say more. This run has no --state, so it takes no verdicts.{{ end }}

      - alert: FomostreamKeySilent
        expr: max without (instance) (fomostream_incident_start_timestamp_seconds{kind="silent"})
        annotations:
          summary: "{{ or $labels.key $labels.job }} has missed many of its usual records since {{ humanizeTimestamp $value }}. Incident {{ $labels.id }}."
          runbook: |-
            Check the device and its link. If keys are retired now and then, set --forget-after.
            {{- $holds := reReplaceAll "^p|-.*" "" $labels.id | printf "fomostream_consumer_lag_records{job=%q,partition=%q}" $labels.job }}
            {{- $shows := printf "fomostream_incident_open{job=%q,id=%q}" $labels.job $labels.id }}
            {{- with printf "fomostream_ui_info and on (job, instance) (%s or on (job) %s)" $holds $shows | query }}
              {{- " " }}See {{ . | first | label "url" }}/incidents/{{ $labels.id }}{{ end }}

      - alert: FomostreamIncidentsOverCap
        expr: sum by (job, severity) (fomostream_unlisted_incidents) > 0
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
