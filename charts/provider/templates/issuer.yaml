{{- if and (or .Values.reaper.revoke .Values.reaper.deleteBoundary .Values.reaper.deleteEmptyAfter) (not .Values.reaper.enabled) }}
{{- fail "reaper.revoke, reaper.deleteBoundary and reaper.deleteEmptyAfter do nothing unless you also set reaper.enabled=true." }}
{{- end }}
{{- if and .Values.reaper.deleteBoundary (not .Values.reaper.revoke) }}
{{- fail "reaper.deleteBoundary does nothing unless you also set reaper.revoke=true." }}
{{- end }}
{{- with .Values.reaper.ttl }}
{{- $start := toDate "2006-01-02" "2000-01-01" }}
{{- if lt (sub (dateModify . $start | unixEpoch | int64) (unixEpoch $start | int64)) 90 }}
{{- fail "reaper.ttl must be at least 90s, which is three heartbeats, or healthy consumers would be reaped." }}
{{- end }}
{{- end }}
{{- $flags := dict
  "leader-elect" true
  "gateway-service-account" "kbind-gateway"
  "tunnel-service-account" (.Values.tunnel.enabled | ternary "kbind-tunnel-server" "")
  "default-isolation" .Values.defaultIsolation
  "issuer-scope" .Values.issuerScope
  "allow-cluster-wide-secrets" .Values.allowClusterWideSecrets
  "allow-shared-overlap" .Values.allowSharedOverlap
  "max-namespaces-per-tenant" (int .Values.maxNamespacesPerTenant | toString)
  "enable-reaper" .Values.reaper.enabled
  "reaper-ttl" .Values.reaper.ttl
  "reaper-interval" .Values.reaper.interval
  "reaper-revoke" .Values.reaper.revoke
  "reaper-delete-boundary" .Values.reaper.deleteBoundary
  "reaper-delete-empty-after" .Values.reaper.deleteEmptyAfter
}}
{{- $files := dict }}
{{- $annotations := dict }}
{{- with .Values.namespaceTemplate }}
{{- $_ := set $files "issuer" (dict "configMap" (dict "name" "kbind-issuer")) }}
{{- $_ := set $flags "namespace-template" "/etc/kbind/issuer/namespace-template.yaml" }}
{{- $_ := set $annotations "checksum/namespace-template" (toJson . | sha256sum) }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "kbind.metadata" (list $ "issuer") | nindent 2 }}
data:
  namespace-template.yaml: | {{- toYaml . | nindent 4 }}
{{- end }}
---
{{ include "kbind.workload" (dict
  "root" $ "name" "issuer" "pod" .Values.issuer "args" (include "kbind.flags" $flags)
  "files" $files "annotations" $annotations)
}}
