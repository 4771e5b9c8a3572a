{{ include "kbind.account" (list $ "gateway") }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind-gateway
  labels: {{- include "kbind.labels" (list $ "gateway") | nindent 4 }}
rules:
  - apiGroups: [catalog.kbind.io]
    resources: [exports, collections, schemarevisions]
    verbs: [get, list, watch]
  # Those that Exports name. An operator other than ours may serve them.
  - apiGroups: [pacto.trianalab.io]
    resources: [pactos]
    verbs: [list, watch]
  - apiGroups: [iam.kbind.io]
    resources: [grants]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [iam.kbind.io]
    resources: [namespaceclaims]
    verbs: [get, list, watch]
  # Their marks say whose the retained data is.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kbind-gateway
  labels: {{- include "kbind.labels" (list $ "gateway") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kbind-gateway}
subjects:
  - kind: ServiceAccount
    name: kbind-gateway
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kbind-gateway
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kbind.labels" (list $ "gateway") | nindent 4 }}
rules:
  # Not `create`, with which it could mint a token for the issuer's account.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kbind-gateway-keys]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kbind-gateway-logouts, kbind-gateway-refusals]
    verbs: [get, list, watch, update]
  # The CA that goes with each token.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-root-ca.crt]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kbind-gateway
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kbind.labels" (list $ "gateway") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kbind-gateway}
subjects:
  - kind: ServiceAccount
    name: kbind-gateway
    namespace: {{ .Release.Namespace }}
---
# Whoever logs in with a token of this cluster needs this role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind-user
  labels: {{- include "kbind.labels" (list $ "gateway") | nindent 4 }}
rules:
  - apiGroups: [catalog.kbind.io]
    resources: [exports]
    verbs: [use]
{{- with .Values.kubernetesAuthSubjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kbind-user
  labels: {{- include "kbind.labels" (list $ "gateway") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kbind-user}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
---
# The gateway records here which logins have ended.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kbind-gateway-logouts
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kbind.labels" (list $ "gateway") | nindent 4 }}
---
# And here what admins have denied or revoked, until the tenant has seen it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kbind-gateway-refusals
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kbind.labels" (list $ "gateway") | nindent 4 }}
---
# Empty, so that nothing random is rendered. The gateway fills it once, unless it is given keys.
apiVersion: v1
kind: Secret
metadata:
  name: kbind-gateway-keys
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kbind.labels" (list $ "gateway") | nindent 4 }}
