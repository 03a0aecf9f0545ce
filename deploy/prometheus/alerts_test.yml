# promtool test rules deploy/prometheus/alerts_test.yml
rule_files:
- alerts.yml
evaluation_interval: 1m
tests:
- name: an incident that one scrape saw fires once, though two workers show it
  interval: 1m
  input_series:
  - series: fomostream_incident_open{job="fomostream",id="p0-1",kind="outlier",key="p17",instance="a",column="heat"}
    values: _ 1 stale
  - series: fomostream_incident_value{job="fomostream",id="p0-1",kind="outlier",key="p17",instance="a",column="heat",severity="critical",direction="up"}
    values: _ 71.5 stale
  - series: fomostream_incident_expected{job="fomostream",id="p0-1",kind="outlier",key="p17",instance="a",column="heat",severity="critical",direction="up"}
    values: _ 55.1 stale
  - series: fomostream_incident_start_timestamp_seconds{job="fomostream",id="p0-1",kind="outlier",key="p17",instance="a",column="heat",severity="critical",direction="up"}
    values: _ 1738540800 stale
  - series: fomostream_incident_open{job="fomostream",id="p0-1",kind="outlier",key="p17",instance="b",column="heat"}
    values: _ 1 stale
  - series: fomostream_incident_value{job="fomostream",id="p0-1",kind="outlier",key="p17",instance="b",column="heat",severity="critical",direction="up"}
    values: _ 71.5 stale
  - series: fomostream_incident_expected{job="fomostream",id="p0-1",kind="outlier",key="p17",instance="b",column="heat",severity="critical",direction="up"}
    values: _ 55.1 stale
  - series: fomostream_incident_start_timestamp_seconds{job="fomostream",id="p0-1",kind="outlier",key="p17",instance="b",column="heat",severity="critical",direction="up"}
    values: _ 1738540800 stale
  - series: fomostream_verdict_info{job="fomostream",arguments="--topic sensors"}
    values: 1 1 1
  - series: fomostream_incident_start_timestamp_seconds{job="fomostream",id="p0-2",kind="silent",severity="critical"}
    values: _ 1738540800 stale
  - series: fomostream_unlisted_incidents{job="fomostream",severity="critical"}
    values: 0 3 0
  alert_rule_test:
  - eval_time: 1m
    alertname: FomostreamIncident
    exp_alerts:
    - exp_labels: {job: fomostream, severity: critical, id: p0-1, kind: outlier, key: p17, column: heat}
      exp_annotations:
        summary: "p17: heat is up: 71.5, expected 55.1. Since 2025-02-03 00:00:00 +0000 UTC. Incident p0-1."
        graph: /graph?g0.expr=%7B__name__%3D~%27fomostream_incident_value%7Cfomostream_incident_expected%27%2Cid%3D%22p0-1%22%7D&g0.tab=0
        runbook: "If all is well, run: fomostream verdict p0-1 normal --topic sensors"
  - eval_time: 2m
    alertname: FomostreamIncident
  - eval_time: 1m
    alertname: FomostreamKeySilent
    exp_alerts:
    - exp_labels: {job: fomostream, severity: critical, id: p0-2, kind: silent}
      exp_annotations:
        summary: fomostream has missed many of its usual records since 2025-02-03 00:00:00 +0000 UTC. Incident p0-2.
        runbook: Check the device and its link. If keys are retired now and then, set --forget-after.
  - eval_time: 1m
    alertname: FomostreamIncidentsOverCap
    exp_alerts:
    - exp_labels: {job: fomostream, severity: critical}
      exp_annotations:
        summary: fomostream has 3 more open incidents than have alerts of their own.
        runbook: So many at once have a common cause. The incident topic or file lists them all.
- name: the alerts of one outage have its group and their keys' own labels
  interval: 1m
  input_series:
  - series: fomostream_incident_open{job="fomostream",instance="a",id="i1",kind="outlier",key="cart",column="errors"}
    values: '1'
  - series: fomostream_incident_value{job="fomostream",instance="a",id="i1",kind="outlier",key="cart",group="t1738540800",service="cart",exported_job="shop",column="p99",severity="critical",direction="up"}
    values: '9'
  - series: fomostream_incident_expected{job="fomostream",instance="a",id="i1",kind="outlier",key="cart",group="t1738540800",service="cart",exported_job="shop",column="p99",severity="critical",direction="up"}
    values: '2'
  - series: fomostream_incident_start_timestamp_seconds{job="fomostream",instance="b",id="i2",kind="silent",key="search",group="t1738540800",service="search",severity="critical"}
    values: '1738540800'
  alert_rule_test:
  - eval_time: 0m
    alertname: FomostreamIncident
    exp_alerts:
    - exp_labels: {job: fomostream, severity: critical, id: i1, kind: outlier, key: cart, column: errors, group: t1738540800, service: cart, exported_job: shop}
      exp_annotations:
        summary: "cart: p99 is up: 9, expected 2. Incident i1."
        graph: /graph?g0.expr=%7B__name__%3D~%27fomostream_incident_value%7Cfomostream_incident_expected%27%2Cid%3D%22i1%22%7D&g0.tab=0
        runbook: The incident's lines say more. This run has no --state, so it takes no verdicts.
  - eval_time: 0m
    alertname: FomostreamKeySilent
    exp_alerts:
    - exp_labels: {job: fomostream, severity: critical, id: i2, kind: silent, key: search, group: t1738540800, service: search}
      exp_annotations:
        summary: search has missed many of its usual records since 2025-02-03 00:00:00 +0000 UTC. Incident i2.
        runbook: Check the device and its link. If keys are retired now and then, set --forget-after.
- name: a silence links to its page on the worker that has it
  interval: 1m
  input_series:
  - series: fomostream_incident_open{job="fomostream",id="p1-1",kind="silent",instance="b"}
    values: '1'
  - series: fomostream_incident_start_timestamp_seconds{job="fomostream",id="p1-1",kind="silent",instance="b",severity="critical"}
    values: '1738540800'
  - series: fomostream_ui_info{job="fomostream",instance="a",url="https://ops.example.com/a/ui"}
    values: '1'
  - series: fomostream_ui_info{job="fomostream",instance="b",url="https://ops.example.com/b/ui"}
    values: '1'
  alert_rule_test:
  - eval_time: 0m
    alertname: FomostreamKeySilent
    exp_alerts:
    - exp_labels: {job: fomostream, severity: critical, id: p1-1, kind: silent}
      exp_annotations:
        summary: fomostream has missed many of its usual records since 2025-02-03 00:00:00 +0000 UTC. Incident p1-1.
        runbook: Check the device and its link. If keys are retired now and then, set --forget-after. See https://ops.example.com/b/ui/incidents/p1-1
- name: just after a rebalance, when two workers show an incident, links go to the one that holds its partition
  interval: 1m
  input_series:
  - series: fomostream_incident_open{job="fomostream",id="p1-1",kind="silent",instance="a"}
    values: '1'
  - series: fomostream_incident_open{job="fomostream",id="p1-1",kind="silent",instance="b"}
    values: '1'
  - series: fomostream_incident_start_timestamp_seconds{job="fomostream",id="p1-1",kind="silent",instance="a"}
    values: '1738540800'
  - series: fomostream_incident_open{job="fomostream",id="p1-2",kind="outlier",instance="a"}
    values: '1'
  - series: fomostream_incident_value{job="fomostream",id="p1-2",kind="outlier",instance="a"}
    values: '1'
  - series: fomostream_incident_expected{job="fomostream",id="p1-2",kind="outlier",instance="a"}
    values: '1'
  - series: fomostream_consumer_lag_records{job="fomostream",instance="a",partition="0"}
    values: '0'
  - series: fomostream_consumer_lag_records{job="fomostream",instance="b",partition="1"}
    values: '0'
  - series: fomostream_ui_info{job="fomostream",instance="a",url="https://ops.example.com/a/ui"}
    values: '1'
  - series: fomostream_ui_info{job="fomostream",instance="b",url="https://ops.example.com/b/ui"}
    values: '1'
  alert_rule_test:
  - eval_time: 0m
    alertname: FomostreamKeySilent
    exp_alerts:
    - exp_labels: {job: fomostream, id: p1-1, kind: silent}
      exp_annotations:
        summary: fomostream has missed many of its usual records since 2025-02-03 00:00:00 +0000 UTC. Incident p1-1.
        runbook: Check the device and its link. If keys are retired now and then, set --forget-after. See https://ops.example.com/b/ui/incidents/p1-1
  - eval_time: 0m
    alertname: FomostreamIncident
    exp_alerts:
    - exp_labels: {job: fomostream, id: p1-2, kind: outlier}
      exp_annotations:
        summary: "fomostream: its records are unusual, though no one column stands out. Incident p1-2."
        graph: https://ops.example.com/b/ui/incidents/p1-2
        runbook: The incident's lines say more. This run has no --state, so it takes no verdicts.
- name: a rate, text, a missing cell and no column are put in words, with no clock and no state
  interval: 1m
  input_series:
  - series: fomostream_incident_open{job="fomostream",id="i1",kind="outlier",column="sent"}
    values: '1'
  - series: fomostream_incident_value{job="fomostream",id="i1",kind="outlier",column="sent",severity="warning",direction="down",unit="/s"}
    values: '0'
  - series: fomostream_incident_expected{job="fomostream",id="i1",kind="outlier",column="sent",severity="warning",direction="down",unit="/s"}
    values: '1250000'
  - series: fomostream_incident_open{job="fomostream",id="i2",kind="outlier",column="mode"}
    values: '1'
  - series: fomostream_incident_value{job="fomostream",id="i2",kind="outlier",column="mode",severity="warning",direction="unusual",text="error"}
    values: 'NaN'
  - series: fomostream_incident_expected{job="fomostream",id="i2",kind="outlier",column="mode",severity="warning",direction="unusual",text="ok"}
    values: 'NaN'
  - series: fomostream_incident_open{job="fomostream",id="i3",kind="outlier",column="heat"}
    values: '1'
  - series: fomostream_incident_value{job="fomostream",id="i3",kind="outlier",column="heat",severity="warning",direction="missing"}
    values: 'NaN'
  - series: fomostream_incident_expected{job="fomostream",id="i3",kind="outlier",column="heat",severity="warning",direction="missing"}
    values: '55'
  - series: fomostream_incident_open{job="fomostream",id="i4",kind="outlier"}
    values: '1'
  - series: fomostream_incident_value{job="fomostream",id="i4",kind="outlier",severity="warning"}
    values: 'NaN'
  - series: fomostream_incident_expected{job="fomostream",id="i4",kind="outlier",severity="warning"}
    values: 'NaN'
  alert_rule_test:
  - eval_time: 0m
    alertname: FomostreamIncident
    exp_alerts:
    - exp_labels: {job: fomostream, severity: warning, id: i1, kind: outlier, column: sent}
      exp_annotations:
        summary: "fomostream: the rate of sent is down: 0/s, expected 1250000/s. Incident i1."
        graph: /graph?g0.expr=%7B__name__%3D~%27fomostream_incident_value%7Cfomostream_incident_expected%27%2Cid%3D%22i1%22%7D&g0.tab=0
        runbook: The incident's lines say more. This run has no --state, so it takes no verdicts.
    - exp_labels: {job: fomostream, severity: warning, id: i2, kind: outlier, column: mode}
      exp_annotations:
        summary: "fomostream: mode is unusual: error, expected ok. Incident i2."
        graph: /graph?g0.expr=%7B__name__%3D~%27fomostream_incident_value%7Cfomostream_incident_expected%27%2Cid%3D%22i2%22%7D&g0.tab=0
        runbook: The incident's lines say more. This run has no --state, so it takes no verdicts.
    - exp_labels: {job: fomostream, severity: warning, id: i3, kind: outlier, column: heat}
      exp_annotations:
        summary: "fomostream: heat is missing: no value, expected 55. Incident i3."
        graph: /graph?g0.expr=%7B__name__%3D~%27fomostream_incident_value%7Cfomostream_incident_expected%27%2Cid%3D%22i3%22%7D&g0.tab=0
        runbook: The incident's lines say more. This run has no --state, so it takes no verdicts.
    - exp_labels: {job: fomostream, severity: warning, id: i4, kind: outlier}
      exp_annotations:
        summary: "fomostream: its records are unusual, though no one column stands out. Incident i4."
        graph: /graph?g0.expr=%7B__name__%3D~%27fomostream_incident_value%7Cfomostream_incident_expected%27%2Cid%3D%22i4%22%7D&g0.tab=0
        runbook: The incident's lines say more. This run has no --state, so it takes no verdicts.
- name: flags at alpha are quiet, and a burst fires
  interval: 1m
  input_series:
  - series: fomostream_records_total{job="fomostream",status="scored"}
    values: 0+1000x20
  - series: fomostream_outliers_total{job="fomostream"}
    values: 0+10x10 300+200x9
  - series: fomostream_alpha{job="fomostream"}
    values: 0.01x20
  alert_rule_test:
  - eval_time: 10m
    alertname: FomostreamOutlierRateHigh
  - eval_time: 19m
    alertname: FomostreamOutlierRateHigh
    exp_alerts:
    - exp_labels:
        job: fomostream
        severity: info
      exp_annotations:
        summary: fomostream is flagging 20% of records, over 5 times alpha.
        runbook: Read the reason field of the flagged records. If the change is intended, it is adopted after adapt_after records.
- name: a few flags on a slow stream are quiet
  interval: 1m
  input_series:
  - series: fomostream_records_total{job="fomostream",status="scored"}
    values: 0+2x20
  - series: fomostream_outliers_total{job="fomostream"}
    values: 0+1x20
  - series: fomostream_alpha{job="fomostream"}
    values: 0.01x20
  alert_rule_test:
  - eval_time: 15m
    alertname: FomostreamOutlierRateHigh
- name: ten minutes without a record fire
  interval: 1m
  input_series:
  - series: fomostream_last_record_timestamp_seconds{job="fomostream"}
    values: 1+60x5 301x20
  - series: process_start_time_seconds{job="fomostream"}
    values: '0x26'
  alert_rule_test:
  - eval_time: 14m
    alertname: FomostreamStreamSilent
  - eval_time: 17m
    alertname: FomostreamStreamSilent
    exp_alerts:
    - exp_labels:
        job: fomostream
        severity: warning
      exp_annotations:
        summary: fomostream has had no record for 10 minutes.
        runbook: If there is no lag, the producers have stopped. If there is, read the worker's log.
- name: a worker that never had a record counts from its start
  interval: 1m
  input_series:
  - series: fomostream_last_record_timestamp_seconds{job="fomostream"}
    values: '0x20'
  - series: process_start_time_seconds{job="fomostream"}
    values: 120x20
  alert_rule_test:
  - eval_time: 11m
    alertname: FomostreamStreamSilent
  - eval_time: 13m
    alertname: FomostreamStreamSilent
    exp_alerts:
    - exp_labels:
        job: fomostream
        severity: warning
      exp_annotations:
        summary: fomostream has had no record for 10 minutes.
        runbook: If there is no lag, the producers have stopped. If there is, read the worker's log.
- name: lag that keeps growing fires
  interval: 1m
  input_series:
  - series: fomostream_consumer_lag_records{job="fomostream",partition="0"}
    values: 0+1000x30
  alert_rule_test:
  - eval_time: 8m
    alertname: FomostreamLagGrowing
  - eval_time: 20m
    alertname: FomostreamLagGrowing
    exp_alerts:
    - exp_labels:
        job: fomostream
        severity: warning
      exp_annotations:
        summary: fomostream is falling behind its topic.
        runbook: Add workers, up to one for each partition, or give each more cores.
- name: a backlog that is draining is quiet
  interval: 1m
  input_series:
  - series: fomostream_consumer_lag_records{job="fomostream",partition="0"}
    values: 90000-1000x30
  alert_rule_test:
  - eval_time: 20m
    alertname: FomostreamLagGrowing
- name: a rejected record fires, for a while
  interval: 1m
  input_series:
  - series: fomostream_records_total{job="fomostream",status="rejected"}
    values: 0x5 1x30
  alert_rule_test:
  - eval_time: 5m
    alertname: FomostreamRecordsRejected
  - eval_time: 25m
    alertname: FomostreamRecordsRejected
  - eval_time: 8m
    alertname: FomostreamRecordsRejected
    exp_alerts:
    - exp_labels:
        job: fomostream
        severity: warning
      exp_annotations:
        summary: fomostream has rejected records in the last 10 minutes.
        runbook: Rejected records are in the output with their cause in the reason field. Fix the producer, or raise --max-keys.
- name: half an hour of warm-up fires
  interval: 1m
  input_series:
  - series: fomostream_warming_keys{job="fomostream"}
    values: 1x40
  - series: fomostream_keys{job="fomostream"}
    values: 1x40
  alert_rule_test:
  - eval_time: 20m
    alertname: FomostreamStuckInWarmup
  - eval_time: 35m
    alertname: FomostreamStuckInWarmup
    exp_alerts:
    - exp_labels:
        job: fomostream
        severity: warning
      exp_annotations:
        summary: Most contexts of fomostream have been in warm-up for 30 minutes.
        runbook: Each key needs its own warm-up. Lower --warmup, start from --context, or check that --key is not a unique id.
- name: a few new keys among many are quiet
  interval: 1m
  input_series:
  - series: fomostream_warming_keys{job="fomostream"}
    values: 3x40
  - series: fomostream_keys{job="fomostream"}
    values: 100x40
  alert_rule_test:
  - eval_time: 35m
    alertname: FomostreamStuckInWarmup
- name: a broker away for two minutes fires
  interval: 1m
  input_series:
  - series: fomostream_broker_connected{job="fomostream",instance="a"}
    values: 1x4 0x10
  alert_rule_test:
  - eval_time: 6m
    alertname: FomostreamBrokerUnreachable
  - eval_time: 9m
    alertname: FomostreamBrokerUnreachable
    exp_alerts:
    - exp_labels:
        job: fomostream
        instance: a
        severity: critical
      exp_annotations:
        summary: a cannot reach Kafka.
        runbook: Check the broker, the network and the credentials. The worker resumes by itself, and loses nothing.
- name: a worker down for two minutes fires
  interval: 1m
  input_series:
  - series: up{job="fomostream",instance="a"}
    values: 1x4 0x10
  alert_rule_test:
  - eval_time: 6m
    alertname: FomostreamWorkerDown
  - eval_time: 9m
    alertname: FomostreamWorkerDown
    exp_alerts:
    - exp_labels:
        job: fomostream
        instance: a
        severity: critical
      exp_annotations:
        summary: A fomostream worker is not answering, or none can be found.
        runbook: The last line of the worker's log names the cause. Other workers in its group take over its partitions.
- name: no worker at all fires
  interval: 1m
  input_series:
  - series: up{job="other"}
    values: 1x10
  alert_rule_test:
  - eval_time: 1m
    alertname: FomostreamWorkerDown
  - eval_time: 5m
    alertname: FomostreamWorkerDown
    exp_alerts:
    - exp_labels:
        severity: critical
      exp_annotations:
        summary: A fomostream worker is not answering, or none can be found.
        runbook: The last line of the worker's log names the cause. Other workers in its group take over its partitions.
- name: records skipped before the first scrape fire for a while
  interval: 1m
  input_series:
  - series: fomostream_skipped_records_total{job="fomostream", instance="a"}
    values: 70x30
  - series: fomostream_skipped_records_total{job="fomostream-calm", instance="b"}
    values: 0x30
  alert_rule_test:
  - eval_time: 2m
    alertname: FomostreamRecordsSkipped
    exp_alerts:
    - exp_labels:
        job: fomostream
        severity: warning
      exp_annotations:
        summary: Records of fomostream were deleted before they could be scored.
        runbook: The worker's log has their offsets. Keep the input topic longer, or add workers.
  - eval_time: 20m
    alertname: FomostreamRecordsSkipped
