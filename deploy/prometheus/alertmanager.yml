templates: [notification.tmpl]

route:
  receiver: tickets
  group_by: [alertname, job, id]
  # A resolution waits this long, and so does a key that joins an outage late.
  group_interval: 1m
  routes:
    # One outage is one notification, whether its keys are out of line or silent.
    - matchers: [group!=""]
      group_by: [job, group]
      routes:
        - matchers: [severity="critical"]
          receiver: operators
    - matchers: [severity="critical"]
      receiver: operators

# Alerts show in Alertmanager's own page. Add pagerduty_configs, email_configs or the like to each receiver to be told.
receivers:
  # The pager.
  - name: operators
  - name: tickets
