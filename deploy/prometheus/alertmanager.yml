route:
  receiver: operators
  group_by: [alertname, job]

receivers:
  # Alerts show in Alertmanager's own page. Add email_configs, slack_configs or the like here to be told.
  - name: operators
