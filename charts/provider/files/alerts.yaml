groups:
  - name: kbind-provider
    rules:
      - alert: KbindIssuerDown
        expr: absent(kbind_leader{job="kbind-issuer"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No issuer is leading, so nothing is issued or revoked."
      - alert: KbindOptionalServiceDown
        expr: >-
          max by (job) (up{job=~"kbind-(templates|secretgen|packages|contracts)"}) unless max by (job) (kbind_leader) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No pod of {{ $labels.job }} is leading, so its objects are not served."
      - alert: KbindGatewayDown
        expr: absent(up{job="kbind-gateway"} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No gateway is up, so nobody can log in or bind. Bound objects sync until their tokens expire."
      - alert: KbindGatewayFailing
        expr: sum(rate(kbind_gateway_requests_total{code=~"5.."}[5m])) / sum(rate(kbind_gateway_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The gateway fails more than 5% of its requests."
      - alert: KbindLoginsFailing
        expr: sum by (method) (rate(kbind_gateway_logins_total{result="failed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Logins by {{ $labels.method }} keep failing on the provider's side."
      - alert: KbindGrantsStuck
        expr: sum by (state) (kbind_issuer_grants{state=~"not_ready|revoking"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Grants have been {{ $labels.state }} for 15 minutes. Run kubectl get grants."
      - alert: KbindKonnectorsOutdated
        expr: sum(kbind_issuer_grant_warnings{condition="KonnectorOutdated"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some konnectors are too old to get their Secrets. Run kbind check provider."
      - alert: KbindExportsNotReady
        expr: sum(kbind_issuer_exports{ready="false"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "An Export is not Ready, so the catalog hides it. Run kubectl get exports."
      - alert: KbindProviderObjectsUnreadable
        expr: max by (job, resource) (kbind_unreadable_objects{job=~"kbind-(issuer|gateway|templates|secretgen|packages|contracts|tunnel-server)"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot read some {{ $labels.resource }}, so it does not serve them. Its log names each."
      - alert: KbindTunnelServerDown
        expr: max(up{job="kbind-tunnel-server"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No tunnel server is up, so no tenant reaches its Services."
      - alert: KbindTunnelAtLimit
        expr: sum(rate(kbind_tunnel_failures_total{job="kbind-tunnel-server",cause="limit"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The tunnel server keeps refusing connections at a limit. Its log says which."
