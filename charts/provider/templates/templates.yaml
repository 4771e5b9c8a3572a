{{- if .Values.templates.enabled }}
{{- $service := list $ "templates" }}
{{- $values := .Values.templates }}
{{- if eq $values.instanceNamespace .Release.Namespace }}
{{- fail "templates.instanceNamespace must not be the chart's own namespace: an Instance could use the services' Secrets and accounts." }}
{{- end }}
{{ include "kbind.crds" (list $ "files/templates-crds.yaml") }}
{{- if $values.createInstanceNamespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $values.instanceNamespace }}
  labels: {{- include "kbind.labels" $service | nindent 4 }}
    pod-security.kubernetes.io/enforce: baseline
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
{{- end }}
---
{{ include "kbind.account" (list $ "templates") }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind-templates
  labels: {{- include "kbind.labels" $service | nindent 4 }}
rules:
  # Templates, Instances, and the APIs that Templates publish.
  - apiGroups: {{ prepend $values.apiGroups "infrastructure.faros.sh" | uniq | toJson }}
    resources: ["*"]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [catalog.kbind.io]
    resources: [exports, collections]
    verbs: [get, list, watch, create, patch, delete]
  # It repeats the warnings about an instance's resources on the instance.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create, patch]
  {{- range concat $values.kinds $values.extraKinds }}
  - apiGroups: {{ toJson .apiGroups }}
    resources: {{ toJson .resources }}
    verbs: [get, list, watch, create, patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kbind-templates
  labels: {{- include "kbind.labels" $service | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kbind-templates}
subjects:
  - {kind: ServiceAccount, name: kbind-templates, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
rules:
  # Leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kbind-templates}
subjects:
  - {kind: ServiceAccount, name: kbind-templates, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- $args := list "--leader-elect" (printf "--instance-namespace=%s" $values.instanceNamespace) }}
{{- range $values.apiGroups }}
{{- $args = append $args (printf "--api-group=%s" .) }}
{{- end }}
{{- $settings := dict "devAgentImage" (include "kbind.image" (list $ "dev-agent")) }}
{{- if .Values.tunnel.enabled }}
{{- $_ := set $settings "tunnelUser" (printf "system:serviceaccount:%s:kbind-tunnel-server" .Release.Namespace) }}
{{- end }}
{{- range $toolchain, $image := $values.devImages }}
{{- $_ := set $settings (printf "devImage.%s" $toolchain) $image }}
{{- end }}
{{- range $name, $value := mustMergeOverwrite $settings $values.settings }}
{{- $args = append $args (printf "--setting=%s=%s" $name $value) }}
{{- end }}
---
{{ include "kbind.workload" (dict "root" $ "name" "templates" "pod" $values "args" (toYaml $args)) }}
{{- end }}
