{{ include "kbind.account" (list $ "konnector") }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind-konnector
  labels: {{- include "kbind.labels" (list $ "konnector") | nindent 4 }}
rules:
  - apiGroups: [core.kbind.io]
    resources: [connections, bindings]
    verbs: [get, list, watch, update, patch]
  # autoBind keeps a ClusterBinding of its own.
  - apiGroups: [core.kbind.io]
    resources: [clusterbindings]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [core.kbind.io]
    resources: [connections/status, connections/finalizers, clusterbindings/status, bindings/status]
    verbs: [update, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch, create, update, patch, delete]
  # For its finalizer on the roles of bundles. The admission policy allows no other change.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [list, watch, patch]
  # Restoring stranded copies recreates their namespaces.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  {{- with .Values.rbac.boundResourceGroups }}
  # The objects of bound APIs, and their related resources.
  - apiGroups: {{ toJson . }}
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch, create, update, patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kbind-konnector
  labels: {{- include "kbind.labels" (list $ "konnector") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kbind-konnector}
subjects:
  - kind: ServiceAccount
    name: kbind-konnector
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kbind-konnector
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kbind.labels" (list $ "konnector") | nindent 4 }}
rules:
  # Leader election, and the record of each heartbeat that tells this cluster from a clone.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch, delete]
  # Kubeconfigs, and this cluster's key.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kbind-cluster-key]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kbind-konnector
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kbind.labels" (list $ "konnector") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kbind-konnector}
subjects:
  - kind: ServiceAccount
    name: kbind-konnector
    namespace: {{ .Release.Namespace }}
{{- end }}
