# promtool test rules alert-tests.yaml
# Each alert is silent just before its time has passed, and fires just after.
rule_files: [../files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'kbind_leader{job="kbind-konnector",pod="a"}', values: 1x10 0x20}
      - {series: 'kbind_leader{job="kbind-konnector",pod="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: KbindKonnectorDown}
      - eval_time: 17m
        alertname: KbindKonnectorDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No konnector is leading, so nothing syncs."}
  - interval: 1m
    input_series:
      - {series: 'up{job="kbind-konnector-a"}', values: 1x10 0x20}
      - {series: 'kbind_leader{job="kbind-konnector-a"}', values: 1x10 stale}
      - {series: 'up{job="kbind-konnector-b"}', values: 1x30}
      - {series: 'kbind_leader{job="kbind-konnector-b"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: KbindShardDown}
      - eval_time: 17m
        alertname: KbindShardDown
        exp_alerts:
          - exp_labels: {severity: critical, job: kbind-konnector-a}
            exp_annotations: {summary: "No pod of kbind-konnector-a is leading, so its Connections do not sync."}
  - interval: 1m
    input_series:
      - {series: 'kbind_last_contact_age_seconds{connection="db"}', values: 20x10 80+60x20}
      - {series: 'kbind_last_contact_age_seconds{connection="dns"}', values: 20x30}
    alert_rule_test:
      - {eval_time: 13m, alertname: KbindProviderUnreachable}
      - eval_time: 16m
        alertname: KbindProviderUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, connection: db}
            exp_annotations: {summary: "The provider of Connection db does not answer."}
  - interval: 1m
    input_series:
      - {series: 'kbind_connection_ready{connection="db"}', values: 1x10 0x20}
      - {series: 'kbind_connection_ready{connection="dns"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 24m, alertname: KbindConnectionNotReady}
      - eval_time: 27m
        alertname: KbindConnectionNotReady
        exp_alerts:
          - exp_labels: {severity: warning, connection: db}
            exp_annotations: {summary: "Connection db is not Ready. Run kbind status."}
  - interval: 1m
    input_series:
      - {series: 'kbind_objects{api="a.example.com",state="failed"}', values: 0x10 1x20}
      - {series: 'kbind_objects{api="b.example.com",state="synced"}', values: 5x30}
    alert_rule_test:
      - {eval_time: 24m, alertname: KbindObjectsNotSyncing}
      - eval_time: 27m
        alertname: KbindObjectsNotSyncing
        exp_alerts:
          - exp_labels: {severity: warning, api: a.example.com}
            exp_annotations: {summary: "Some a.example.com, or their Secrets or ConfigMaps, are not synced. Run kbind status."}
  - interval: 1m
    input_series:
      - {series: 'kbind_objects{api="a.example.com",state="stranded"}', values: 0x10 2x70}
    alert_rule_test:
      - {eval_time: 69m, alertname: KbindCopiesStranded}
      - eval_time: 72m
        alertname: KbindCopiesStranded
        exp_alerts:
          - exp_labels: {severity: info, api: a.example.com}
            exp_annotations: {summary: "The provider has a.example.com whose originals are gone. Run kbind recover or kbind prune."}
  - interval: 1m
    input_series:
      - {series: 'kbind_sync_lag_seconds_bucket{direction="up",le="1"}', values: 0+10x20 200x30}
      - {series: 'kbind_sync_lag_seconds_bucket{direction="up",le="60"}', values: 0+10x50}
      - {series: 'kbind_sync_lag_seconds_bucket{direction="up",le="+Inf"}', values: 0+10x50}
    alert_rule_test:
      - {eval_time: 34m, alertname: KbindSyncSlow}
      - eval_time: 40m
        alertname: KbindSyncSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "One change in ten takes over 10 s to reach the other cluster."}
  - interval: 1m
    input_series:
      - {series: 'kbind_copies_deleted_total{api="a.example.com"}', values: 0x70 1x80}
      - {series: 'kbind_copies_deleted_total{api="b.example.com"}', values: _x71 1x80}
      - {series: 'kbind_copies_deleted_total{api="c.example.com"}', values: 0x150}
    alert_rule_test:
      - {eval_time: 69m, alertname: KbindCopyDeleted}
      - eval_time: 73m
        alertname: KbindCopyDeleted
        exp_alerts:
          - exp_labels: {severity: critical, api: a.example.com}
            exp_annotations: {summary: "Some a.example.com were deleted at the provider and made again without their data. See the Events with reason CopyDeleted."}
          - exp_labels: {severity: critical, api: b.example.com}
            exp_annotations: {summary: "Some b.example.com were deleted at the provider and made again without their data. See the Events with reason CopyDeleted."}
      - {eval_time: 135m, alertname: KbindCopyDeleted}
  - interval: 1m
    input_series:
      - {series: 'kbind_unreadable_objects{job="kbind-konnector",resource="bindings"}', values: 0x10 1x20}
      - {series: 'kbind_unreadable_objects{job="kbind-konnector",resource="secrets"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 24m, alertname: KbindObjectsUnreadable}
      - eval_time: 27m
        alertname: KbindObjectsUnreadable
        exp_alerts:
          - exp_labels: {severity: warning, job: kbind-konnector, resource: bindings}
            exp_annotations: {summary: "kbind-konnector cannot read some bindings, and leaves them as they are. Its log names them."}
  - interval: 1m
    input_series:
      - {series: 'kbind_token_overdue_seconds{connection="a"}', values: 0x10 60+60x30}
      - {series: 'kbind_token_overdue_seconds{connection="b"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 24m, alertname: KbindTokenNotRenewed}
      - eval_time: 27m
        alertname: KbindTokenNotRenewed
        exp_alerts:
          - exp_labels: {severity: warning, connection: a}
            exp_annotations: {summary: "Connection a gets no new token, and stops syncing when its last one expires. Run kbind check."}
  - interval: 1m
    input_series:
      - {series: 'up{job="kbind-tunnel-agent",pod="a"}', values: 1x10 0x20}
      - {series: 'up{job="kbind-tunnel-agent",pod="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 11m, alertname: KbindTunnelAgentDown}
      - eval_time: 14m
        alertname: KbindTunnelAgentDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No tunnel agent is up, so no pod reaches the Services of bound objects."}
  - interval: 1m
    input_series:
      - {series: 'kbind_tunnel_services{reachable="false"}', values: 0x10 1x20}
      - {series: 'kbind_tunnel_services{reachable="true"}', values: 3x30}
    alert_rule_test:
      - {eval_time: 19m, alertname: KbindServicesUnreachable}
      - eval_time: 22m
        alertname: KbindServicesUnreachable
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Some Services of bound objects cannot be reached. Run kbind status."}
