{{- $oidc := .Values.oidc }}
{{- if not .Values.externalURL }}
{{- fail "Set externalURL to the gateway's URL as users reach it, such as https://kbind.example.com." }}
{{- end }}
{{- if not (or .Values.externalAddress .Values.tunnel.carryAPIServer) }}
{{- fail "Set externalAddress to this cluster's API server as consumer clusters reach it, such as https://api.example.com:6443." }}
{{- end }}
{{- if not (or .Values.kubernetesAuth $oidc.issuerURL) }}
{{- fail "Nobody could log in: set kubernetesAuth=true, or oidc.issuerURL and oidc.clientID." }}
{{- end }}
{{- if and $oidc.issuerURL (not $oidc.clientID) }}
{{- fail "Set oidc.clientID to the client that you registered at oidc.issuerURL." }}
{{- end }}
{{- if and .Values.apply.enabled (not .Values.apply.allowedHosts) }}
{{- fail "Set apply.allowedHosts to the API servers that the gateway may apply bundles to." }}
{{- end }}

{{- $proxies := .Values.gateway.trustedProxies }}
{{- if kindIs "invalid" $proxies }}
{{- $proxies = or .Values.ingress.enabled .Values.httpRoute.enabled | ternary 1 0 }}
{{- end }}
{{- $claims := list }}
{{- range $name, $value := $oidc.requiredClaims }}
{{- $claims = append $claims (printf "%s=%v" $name $value) }}
{{- end }}
{{- $flags := dict
  "listen-address" ":8080"
  "external-url" .Values.externalURL
  "external-address" .Values.externalAddress
  "external-tls-server-name" .Values.externalTLSServerName
  "external-proxy-url" .Values.externalProxyURL
  "provider-name" .Values.providerName
  "icon-hosts" (join "," .Values.iconHosts)
  "konnector-image" (.Values.konnectorImage | default (include "kbind.image" (list $ "konnector")))
  "kubernetes-auth" .Values.kubernetesAuth
  "oidc-issuer-url" $oidc.issuerURL
  "oidc-client-id" $oidc.clientID
  "oidc-username-claim" $oidc.usernameClaim
  "oidc-groups-claim" $oidc.groupsClaim
  "oidc-scopes" (join "," $oidc.scopes)
  "oidc-redirect-url" $oidc.redirectURL
  "oidc-required-claim" $claims
  "oidc-trust-email" $oidc.trustEmail
  "admin-group" .Values.adminGroups
  "session-ttl" .Values.sessionTTL
  "token-ttl" .Values.tokenTTL
  "pickup-ttl" .Values.pickupTTL
  "enable-apply" .Values.apply.enabled
  "apply-allowed-hosts" (join "," .Values.apply.allowedHosts)
  "rate-limit" (int .Values.gateway.rateLimit | toString)
  "trusted-proxies" (int $proxies)
}}

{{- with .Values.tunnel }}
{{- if .enabled }}
{{- $scheme := or .tlsSecret $.Values.gateway.tlsSecret | empty | ternary "http" "https" }}
{{- $_ := set $flags "tunnel-url" (.url | default $.Values.externalURL) }}
{{- $_ := set $flags "tunnel-internal-url" (printf "%s://kbind-tunnel-server.%s.svc:%d" $scheme $.Release.Namespace (int .service.port)) }}
{{- $_ := set $flags "tunnel-carries-api-server" .carryAPIServer }}
{{- end }}
{{- end }}

{{- $files := dict }}
{{- with $oidc.existingSecret }}
{{- $_ := set $files "oidc" (dict "secret" (dict "secretName" .)) }}
{{- $_ := set $flags "oidc-client-secret-file" "/etc/kbind/oidc/clientSecret" }}
{{- end }}
{{- with .Values.cookieKeys.existingSecret }}
{{- $_ := set $files "keys" (dict "secret" (dict "secretName" .)) }}
{{- $_ := set $flags "cookie-signing-key-file" "/etc/kbind/keys/signingKey" }}
{{- $_ := set $flags "cookie-encryption-key-file" "/etc/kbind/keys/encryptionKey" }}
{{- end }}
{{- with .Values.gateway.tlsSecret }}
{{- $_ := set $files "tls" (dict "secret" (dict "secretName" .)) }}
{{- $_ := set $flags "tls-cert-file" "/etc/kbind/tls/tls.crt" }}
{{- $_ := set $flags "tls-key-file" "/etc/kbind/tls/tls.key" }}
{{- end }}

{{- $authorities := dict }}
{{- range $name, $pem := dict "external" .Values.externalCA "gateway" .Values.gatewayCA "oidc" $oidc.ca }}
{{- if $pem }}
{{- $_ := set $authorities (print $name ".crt") $pem }}
{{- $_ := set $flags (print $name "-ca-file") (print "/etc/kbind/authorities/" $name ".crt") }}
{{- end }}
{{- end }}
{{- $annotations := dict }}
{{- with $authorities }}
{{- $_ := set $files "authorities" (dict "configMap" (dict "name" "kbind-gateway")) }}
{{- $_ := set $annotations "checksum/authorities" (toJson . | sha256sum) }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "kbind.metadata" (list $ "gateway") | nindent 2 }}
data: {{- toYaml . | nindent 2 }}
{{- end }}
---
{{ include "kbind.workload" (dict
  "root" $ "name" "gateway" "pod" .Values.gateway "args" (include "kbind.flags" $flags)
  "ports" (list (dict "name" "web" "containerPort" 8080)) "files" $files "annotations" $annotations)
}}
