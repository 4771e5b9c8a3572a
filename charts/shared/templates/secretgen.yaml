{{- /* Either chart can run secretgen. Each links to this folder as templates/shared. */}}
{{- if .Values.secretgen.enabled }}
{{- $service := list $ "secretgen" }}
{{ include "kbind.crds" (list $ "files/secretgen-crds.yaml") }}
---
{{ include "kbind.account" (list $ "secretgen") }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind-secretgen
  labels: {{- include "kbind.labels" $service | nindent 4 }}
rules:
  - apiGroups: [secretgen.k14s.io]
    resources: [passwords, certificates, rsakeys, sshkeys]
    verbs: [get, list, watch, patch]
  - apiGroups: [secretgen.k14s.io]
    resources: [passwords/status, certificates/status, rsakeys/status, sshkeys/status]
    verbs: [patch]
  - apiGroups: [secretgen.carvel.dev]
    resources: [secrettemplates, secretexports, secretimports]
    verbs: [get, list, watch]
  - apiGroups: [secretgen.carvel.dev]
    resources: [secrettemplates/status, secretexports/status, secretimports/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # A SecretTemplate's inputs are read as the account that it names.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get{{ if .Values.secretgen.secretTemplates }}, impersonate{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kbind-secretgen
  labels: {{- include "kbind.labels" $service | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kbind-secretgen}
subjects:
  - {kind: ServiceAccount, name: kbind-secretgen, namespace: {{ quote .Release.Namespace }}}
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
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kbind-secretgen}
subjects:
  - {kind: ServiceAccount, name: kbind-secretgen, namespace: {{ quote .Release.Namespace }}}
{{- end }}
---
{{ include "kbind.workload" (dict "root" $ "name" "secretgen" "pod" .Values.secretgen "args" "- --leader-elect") }}
{{- end }}
