# Alert rules for Prometheus. The thresholds are a start.
groups:
  - name: saltgate
    rules:
      - alert: SaltgateDown
        expr: up{job="saltgate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Prometheus cannot read the gateway"}
      - alert: SaltgateMasterAway
        expr: saltgate_master_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The gateway is not connected to its Salt master"}
      - alert: SaltgateDatabaseAway
        expr: saltgate_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The database does not answer, so nobody can log in"}
      - alert: SaltgateAuditRecordsLost
        expr: increase(saltgate_audit_dropped_total[10m]) > 0
        for: 0m
        labels: {severity: warning}
        annotations: {summary: "Records of reads or refusals could not be written"}
      - alert: SaltgateServerErrors
        expr: sum by (instance) (rate(saltgate_http_requests_total{status=~"5..", route!="/readyz"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests keep failing; the log has each cause"}
      - alert: SaltgateBehindTheBus
        expr: saltgate_bus_lag_seconds > 10 or saltgate_journal_backlog_events > 50000
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Events are read or journalled late"}
      - alert: SaltgateWorkersFull
        expr: saltgate_workers{state="queued"} > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Python calls are waiting; raise max_workers"}
      - alert: SaltgateWrongPasswords
        expr: increase(saltgate_logins_total{result="refused"}[10m]) > 100
        for: 0m
        labels: {severity: warning}
        annotations: {summary: "Someone keeps sending wrong passwords"}
      - alert: SaltgateReloadRefused
        expr: increase(saltgate_reloads_total{result="refused"}[15m]) > 0
        for: 0m
        labels: {severity: warning}
        annotations: {summary: "A new config was refused, and would also stop the next start"}
      - alert: SaltgateNotificationsFailing
        expr: increase(saltgate_notify_attempts_total{result="failed"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A destination takes no messages; the log says which, and why"}
      - alert: SaltgateNotificationsDropped
        expr: increase(saltgate_notify_dropped_total[1h]) > 0
        for: 0m
        labels: {severity: warning}
        annotations: {summary: "Some changes were never told"}
      - alert: SaltgateCertificateExpiring
        expr: saltgate_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A certificate expires within 14 days"}
      - alert: SaltMinionsSilent
        expr: increase(saltgate_outcomes_total{outcome=~"offline|unresponsive|lost"}[30m]) > 50
        for: 0m
        labels: {severity: warning}
        annotations: {summary: "Many jobs ended without a return"}
  - name: salt-fleet
    rules:
      # Gateways that share a database report the same minions, hence `max`.
      - alert: SaltMinionsFailed
        expr: max(saltgate_minions{status="failed"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "States keep failing on {{ $value }} minions"}
      - alert: SaltMinionsStale
        expr: max(saltgate_minions{status="stale"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} minions have stopped running their highstate"}
      - alert: SaltFleetFailing
        expr: max(saltgate_minions{status="failed"}) > 0.1 * sum(max by (status) (saltgate_minions))
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "States fail on more than a tenth of the fleet"}
