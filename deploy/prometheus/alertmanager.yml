route:
  receiver: operators
  group_by: [alertname, job]
  # A resolution, or a second device in trouble, waits this long.
  group_interval: 1m

receivers:
  # Alerts show in Alertmanager's own page. Add email_configs, slack_configs or the like here to be told.
  - name: operators
