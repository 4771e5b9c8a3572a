{{ include "kbind.account" (list $ "issuer") }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind-issuer
  labels: {{- include "kbind.labels" (list $ "issuer") | nindent 4 }}
# The issuer binds itself to Secrets in each home namespace, and to Secrets, Services, ConfigMaps,
# volume claims and the exported APIs in each tenant namespace. It holds none of those cluster-wide.
rules:
  - apiGroups: [catalog.kbind.io]
    resources: [exports]
    verbs: [list, watch]
  - apiGroups: [catalog.kbind.io]
    resources: [schemarevisions]
    verbs: [list, watch, create]
  - apiGroups: [catalog.kbind.io]
    resources: [exports/status]
    verbs: [patch]
  - apiGroups: [iam.kbind.io]
    resources: [grants]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [iam.kbind.io]
    resources: [namespaceclaims]
    verbs: [list, watch]
  - apiGroups: [iam.kbind.io]
    resources: [grants/status, namespaceclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts, resourcequotas, limitranges]
    verbs: [get, list, watch, create, patch, delete]
  # A new quota refuses everything until its usage is counted, which Kubernetes can take minutes to do.
  - apiGroups: [""]
    resources: [resourcequotas/status]
    verbs: [patch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles]
    verbs: [list, watch, create, patch, delete, escalate, bind]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, clusterrolebindings]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  {{- include "kbind.ownerRules" $ | trim | nindent 2 }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To learn that a change of the signing key has ended the tokens that it issued.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kbind-issuer
  labels: {{- include "kbind.labels" (list $ "issuer") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kbind-issuer}
subjects:
  - kind: ServiceAccount
    name: kbind-issuer
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kbind-issuer
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kbind.labels" (list $ "issuer") | nindent 4 }}
rules:
  # Leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kbind-issuer
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kbind.labels" (list $ "issuer") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kbind-issuer}
subjects:
  - kind: ServiceAccount
    name: kbind-issuer
    namespace: {{ .Release.Namespace }}
{{- end }}
