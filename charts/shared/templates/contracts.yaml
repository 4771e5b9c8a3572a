{{- /* Either chart can run contracts. Each links to this folder as templates/shared. */}}
{{- if .Values.contracts.enabled }}
{{- $service := list $ "contracts" }}
{{- $values := .Values.contracts }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" "kbind-contracts" "namespace" .Release.Namespace) | toJson }}
{{ include "kbind.crds" (list $ "files/contracts-crds.yaml") }}
---
{{ include "kbind.account" $service }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind-contracts
  labels: {{- include "kbind.labels" $service | nindent 4 }}
rules:
  - apiGroups: [pacto.trianalab.io]
    resources: [pactos]
    verbs: [list, watch]
  - apiGroups: [pacto.trianalab.io]
    resources: [pactorevisions]
    verbs: [list, watch, create]
  - apiGroups: [pacto.trianalab.io]
    resources: [pactos/status, pactorevisions/status]
    verbs: [patch]
  # The targets.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, replicasets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  # Where a headless Service is probed.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # Pull secrets. The watch asks only for metadata.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kbind-contracts
  labels: {{- include "kbind.labels" $service | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kbind-contracts}
subjects: {{ $subjects }}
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
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kbind-contracts}
subjects: {{ $subjects }}
{{- end }}
{{- $args := list "--leader-elect" }}
{{- range $values.plainHTTPRegistries }}
{{- $args = append $args (printf "--plain-http-registry=%s" .) }}
{{- end }}
---
{{ include "kbind.workload" (dict "root" $ "name" "contracts" "pod" $values "args" (toYaml $args) "scratch" "1Gi") }}
{{- end }}
