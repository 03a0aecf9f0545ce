route:
  receiver: tickets
  # Each incident is a group of its own, so that it is not sent again when another opens or closes.
  group_by: [alertname, job, id]
  # A resolution waits this long.
  group_interval: 1m
  routes:
    - matchers: [severity="critical"]
      receiver: operators

# Alerts show in Alertmanager's own page. Add pagerduty_configs, email_configs or the like to each receiver to be told.
receivers:
  # The pager.
  - name: operators
  - name: tickets
