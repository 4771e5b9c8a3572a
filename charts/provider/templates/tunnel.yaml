{{- $tunnel := .Values.tunnel }}
{{- if and $tunnel.carryAPIServer (not $tunnel.enabled) }}
{{- fail "tunnel.carryAPIServer does nothing unless you also set tunnel.enabled=true." }}
{{- end }}
{{- if and $tunnel.carryAPIServer .Values.externalProxyURL }}
{{- fail "Set either tunnel.carryAPIServer or externalProxyURL: each is a way to the API server." }}
{{- end }}
{{- if $tunnel.enabled }}
{{- $url := $tunnel.url | default .Values.externalURL }}
{{- if not (regexMatch "^(https?://[^/ ]+/?)?$" $tunnel.url) }}
{{- fail "tunnel.url must be an https URL with no path, such as https://tunnel.example.com. The path /tunnel is added to it." }}
{{- end }}
{{- if and $tunnel.url (eq $tunnel.service.type "LoadBalancer") }}
{{- $port := regexFind ":[0-9]+$" (trimSuffix "/" $tunnel.url) | trimPrefix ":" | default "443" }}
{{- if ne $port (int $tunnel.service.port | toString) }}
{{- fail (printf "Set tunnel.service.port to %s, which is the port of tunnel.url." $port) }}
{{- end }}
{{- end }}
{{- if and $url (not (regexMatch "^(https://|http://(localhost|127\\.0\\.0\\.1)(:|/|$))" $url)) }}
{{- fail "The tunnel needs https, since tokens are sent there: set externalURL or tunnel.url to an https URL." }}
{{- end }}
{{- if and (not $tunnel.url) (ne .Values.service.type "ClusterIP") (not (or .Values.ingress.enabled .Values.httpRoute.enabled)) }}
{{- fail "The gateway's Service cannot send /tunnel to the tunnel server. Set tunnel.url, with tunnel.service.type or a proxy of your own." }}
{{- end }}
{{- $service := list $ "tunnel-server" }}
{{- $tlsSecret := $tunnel.tlsSecret | default .Values.gateway.tlsSecret }}
{{ include "kbind.account" $service }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind-tunnel-server
  labels: {{- include "kbind.labels" $service | nindent 4 }}
rules:
  # The issuer lets it read Services, pods and logs in the tenant namespaces that need that, and nowhere else.
  - apiGroups: [iam.kbind.io]
    resources: [grants]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  {{- if .Values.templates.enabled }}
  # For the verbs of Templates. An instance's own Role adds the one Secret that holds its token.
  - apiGroups: [infrastructure.faros.sh]
    resources: [templates]
    verbs: [list, watch]
  - apiGroups: [infrastructure.faros.sh]
    resources: [instances]
    verbs: [get]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kbind-tunnel-server
  labels: {{- include "kbind.labels" $service | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kbind-tunnel-server}
subjects:
  - {kind: ServiceAccount, name: kbind-tunnel-server, namespace: {{ quote .Release.Namespace }}}
---
# The issuer binds this in the same namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind:tunnel:owners
  labels: {{- include "kbind.labels" $service | nindent 4 }}
rules: {{- include "kbind.ownerRules" $ | trim | default "[]" | nindent 2 }}
{{- if .Values.templates.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kbind-tunnel-server
  namespace: {{ quote .Values.templates.instanceNamespace }}
  labels: {{- include "kbind.labels" $service | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  {{- include "kbind.ownerRules" $ | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kbind-tunnel-server
  namespace: {{ quote .Values.templates.instanceNamespace }}
  labels: {{- include "kbind.labels" $service | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kbind-tunnel-server}
subjects:
  - {kind: ServiceAccount, name: kbind-tunnel-server, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
  {{- with $tunnel.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $tunnel.service.type }}
  selector: {{- include "kbind.selector" $service | nindent 4 }}
  ports:
    - name: web
      port: {{ $tunnel.service.port }}
      targetPort: web
      appProtocol: {{ $tlsSecret | empty | ternary "kubernetes.io/ws" "https" }}
{{- $flags := dict
  "listen-address" ":8080"
  "max-connections-per-tenant" (int $tunnel.maxConnectionsPerTenant)
  "carry-api-server" $tunnel.carryAPIServer
  "instance-namespace" (.Values.templates.enabled | ternary .Values.templates.instanceNamespace "")
}}
{{- $files := dict }}
{{- with $tlsSecret }}
{{- $_ := set $files "tls" (dict "secret" (dict "secretName" .)) }}
{{- $_ := set $flags "tls-cert-file" "/etc/kbind/tls/tls.crt" }}
{{- $_ := set $flags "tls-key-file" "/etc/kbind/tls/tls.key" }}
{{- end }}
{{- /* The gateway reads the logs that the portal shows. */}}
{{- $gateway := dict "podSelector" (dict "matchLabels" (include "kbind.selector" (list $ "gateway") | fromYaml)) }}
---
{{ include "kbind.workload" (dict
  "root" $ "name" "tunnel-server" "pod" $tunnel "args" (include "kbind.flags" $flags) "files" $files
  "ports" (list (dict "name" "web" "containerPort" 8080))
  "ingress" (list (dict "ports" (list (dict "port" "web")) "from" (list $gateway))))
}}
{{- end }}
