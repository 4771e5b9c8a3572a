# promtool test rules alert-tests.yaml
# Each alert is silent just before its time has passed, and fires just after.
rule_files: [../files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'kbind_leader{job="kbind-issuer"}', values: 1x10 0x20}
      - {series: 'kbind_leader{job="kbind-konnector"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: KbindIssuerDown}
      - eval_time: 17m
        alertname: KbindIssuerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No issuer is leading, so nothing is issued or revoked."}
  - interval: 1m
    input_series:
      - {series: 'up{job="kbind-gateway",pod="a"}', values: 1x10 0x20}
      - {series: 'up{job="kbind-gateway",pod="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: KbindGatewayDown}
      - eval_time: 17m
        alertname: KbindGatewayDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No gateway is up, so nobody can log in or bind. Bound objects sync until their tokens expire."}
  - interval: 1m
    input_series:
      - {series: 'kbind_gateway_requests_total{code="200"}', values: 0+10x40}
      - {series: 'kbind_gateway_requests_total{code="401"}', values: 0+10x40}
      - {series: 'kbind_gateway_requests_total{code="503"}', values: 0x20 10+10x20}
    alert_rule_test:
      - {eval_time: 29m, alertname: KbindGatewayFailing}
      - eval_time: 33m
        alertname: KbindGatewayFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The gateway fails more than 5% of its requests."}
  - interval: 1m
    input_series:
      - {series: 'kbind_gateway_logins_total{method="oidc",result="failed"}', values: 0x20 1+1x20}
      - {series: 'kbind_gateway_logins_total{method="device",result="refused"}', values: 0+1x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: KbindLoginsFailing}
      - eval_time: 33m
        alertname: KbindLoginsFailing
        exp_alerts:
          - exp_labels: {severity: warning, method: oidc}
            exp_annotations: {summary: "Logins by oidc keep failing on the provider's side."}
  - interval: 1m
    input_series:
      - {series: 'kbind_issuer_grants{state="revoking"}', values: 0x10 1x20}
      - {series: 'kbind_issuer_grants{state="awaiting_approval"}', values: 3x30}
    alert_rule_test:
      - {eval_time: 24m, alertname: KbindGrantsStuck}
      - eval_time: 27m
        alertname: KbindGrantsStuck
        exp_alerts:
          - exp_labels: {severity: warning, state: revoking}
            exp_annotations: {summary: "Grants have been revoking for 15 minutes. Run kubectl get grants."}
  - interval: 1m
    input_series:
      - {series: 'kbind_issuer_exports{ready="false"}', values: 0x10 1x20}
      - {series: 'kbind_issuer_exports{ready="true"}', values: 3x30}
    alert_rule_test:
      - {eval_time: 24m, alertname: KbindExportsNotReady}
      - eval_time: 27m
        alertname: KbindExportsNotReady
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "An Export is not Ready, so the catalog hides it. Run kubectl get exports."}
  - interval: 1m
    input_series:
      - {series: 'up{job="kbind-templates"}', values: 1x30}
      - {series: 'kbind_leader{job="kbind-templates"}', values: 1x10 0x20}
      - {series: 'up{job="kbind-secretgen"}', values: 1x30}
      - {series: 'kbind_leader{job="kbind-secretgen"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: KbindOptionalServiceDown}
      - eval_time: 17m
        alertname: KbindOptionalServiceDown
        exp_alerts:
          - exp_labels: {severity: critical, job: kbind-templates}
            exp_annotations: {summary: "No pod of kbind-templates is leading, so its objects are not served."}
  - interval: 1m
    input_series:
      - {series: 'kbind_unreadable_objects{job="kbind-issuer",resource="grants"}', values: 0x10 1x20}
      - {series: 'kbind_unreadable_objects{job="kbind-konnector",resource="widgets"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 24m, alertname: KbindProviderObjectsUnreadable}
      - eval_time: 27m
        alertname: KbindProviderObjectsUnreadable
        exp_alerts:
          - exp_labels: {severity: warning, job: kbind-issuer, resource: grants}
            exp_annotations: {summary: "kbind-issuer cannot read some grants, so it does not serve them. Its log names each."}
  - interval: 1m
    input_series:
      - {series: 'kbind_issuer_grant_warnings{condition="KonnectorOutdated"}', values: 0x10 1x20}
      - {series: 'kbind_issuer_grant_warnings{condition="Stale"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: KbindKonnectorsOutdated}
      - eval_time: 17m
        alertname: KbindKonnectorsOutdated
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Some konnectors are too old to get their Secrets. Run kbind check provider."}
  - interval: 1m
    input_series:
      - {series: 'up{job="kbind-tunnel-server",pod="a"}', values: 1x10 0x20}
      - {series: 'up{job="kbind-tunnel-server",pod="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 11m, alertname: KbindTunnelServerDown}
      - eval_time: 14m
        alertname: KbindTunnelServerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No tunnel server is up, so no tenant reaches its Services."}
  - interval: 1m
    input_series:
      - {series: 'kbind_tunnel_failures_total{job="kbind-tunnel-server",cause="limit"}', values: 0x10 1+1x20}
      - {series: 'kbind_tunnel_failures_total{job="kbind-tunnel-server",cause="reset"}', values: 0+1x30}
    alert_rule_test:
      - {eval_time: 19m, alertname: KbindTunnelAtLimit}
      - eval_time: 22m
        alertname: KbindTunnelAtLimit
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The tunnel server keeps refusing connections at a limit. Its log says which."}
