groups:
  - name: kbind-konnector
    rules:
      - alert: KbindKonnectorDown
        expr: absent(kbind_leader{job="kbind-konnector"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No konnector is leading, so nothing syncs."
      - alert: KbindShardDown
        expr: >-
          max by (job) (up{job=~"kbind-konnector-.+"}) unless max by (job) (kbind_leader) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No pod of {{ $labels.job }} is leading, so its Connections do not sync."
      - alert: KbindProviderUnreachable
        expr: max by (connection) (kbind_last_contact_age_seconds) > 120
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The provider of Connection {{ $labels.connection }} does not answer."
      - alert: KbindConnectionNotReady
        expr: max by (connection) (kbind_connection_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Connection {{ $labels.connection }} is not Ready. Run kbind status."
      - alert: KbindTokenNotRenewed
        expr: max by (connection) (kbind_token_overdue_seconds) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Connection {{ $labels.connection }} gets no new token, and stops syncing when its last one expires. Run kbind check."
      - alert: KbindObjectsNotSyncing
        expr: sum by (api) (kbind_objects{state=~"conflict|failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some {{ $labels.api }}, or their Secrets or ConfigMaps, are not synced. Run kbind status."
      # A konnector finds what was lost while it was down before its first scrape, so a new series counts whole.
      - alert: KbindCopyDeleted
        expr: >-
          sum by (api) (increase(kbind_copies_deleted_total[1h]) > 0
          or (kbind_copies_deleted_total > 0 unless kbind_copies_deleted_total offset 1h)) > 0
        labels: {severity: critical}
        annotations:
          summary: "Some {{ $labels.api }} were deleted at the provider and made again without their data. See the Events with reason CopyDeleted."
      - alert: KbindObjectsUnreadable
        expr: max by (job, resource) (kbind_unreadable_objects{job=~"kbind-konnector.*"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot read some {{ $labels.resource }}, and leaves them as they are. Its log names them."
      - alert: KbindCopiesStranded
        expr: sum by (api) (kbind_objects{state="stranded"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The provider has {{ $labels.api }} whose originals are gone. Run kbind recover or kbind prune."
      - alert: KbindSyncSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(kbind_sync_lag_seconds_bucket[5m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One change in ten takes over 10 s to reach the other cluster."
      - alert: KbindTunnelAgentDown
        expr: max(up{job="kbind-tunnel-agent"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No tunnel agent is up, so no pod reaches the Services of bound objects."
      - alert: KbindServicesUnreachable
        expr: max(kbind_tunnel_services{reachable="false"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Some Services of bound objects cannot be reached. Run kbind status."
