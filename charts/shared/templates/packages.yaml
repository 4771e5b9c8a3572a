{{- /* Either chart can run packages. Each links to this folder as templates/shared. */}}
{{- if .Values.packages.enabled }}
{{- $service := list $ "packages" }}
{{- $values := .Values.packages }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" "kbind-packages" "namespace" .Release.Namespace) | toJson }}
{{ include "kbind.crds" (list $ "files/packages-crds.yaml") }}
{{- if $values.createGlobalNamespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $values.globalNamespace }}
  labels: {{- include "kbind.labels" $service | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
{{- end }}
---
{{ include "kbind.account" $service }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind-packages
  labels: {{- include "kbind.labels" $service | nindent 4 }}
rules:
  - apiGroups: [kappctrl.k14s.io]
    resources: [apps]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [packaging.carvel.dev]
    resources: [packageinstalls, packagerepositories]
    verbs: [get, list, watch, patch]
  - apiGroups: [kappctrl.k14s.io, packaging.carvel.dev]
    resources: [apps/status, packageinstalls/status, packagerepositories/status]
    verbs: [patch]
  - apiGroups: [internal.packaging.carvel.dev]
    resources: [internalpackages, internalpackagemetadatas]
    verbs: [get, list, watch, create, update, patch, delete]
  # Values and credentials, and the pull Secrets that secretgen fills.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [configmaps, namespaces]
    verbs: [get, list, watch]
  # An App is deployed as the account that it names.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, impersonate]
  # The aggregated API.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1alpha1.data.packaging.carvel.dev]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kbind-packages
  labels: {{- include "kbind.labels" $service | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kbind-packages}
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
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kbind-packages}
subjects: {{ $subjects }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
spec:
  selector: {{- include "kbind.selector" $service | nindent 4 }}
  ports:
    - {name: api, port: 443, targetPort: 8443}
---
# The service fills in caBundle.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.data.packaging.carvel.dev
  labels: {{- include "kbind.labels" $service | nindent 4 }}
spec:
  group: data.packaging.carvel.dev
  version: v1alpha1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {name: kbind-packages, namespace: {{ quote .Release.Namespace }}, port: 443}
{{- $args := list "--leader-elect" (printf "--packaging-global-namespace=%s" $values.globalNamespace) }}
{{- range $values.plainHTTPRegistries }}
{{- $args = append $args (printf "--plain-http-registry=%s" .) }}
{{- end }}
---
{{- /* The API server's address is not known here, and the service answers nobody else. */}}
{{ include "kbind.workload" (dict "root" $ "name" "packages" "pod" $values "args" (toYaml $args) "scratch" "4Gi"
  "ingress" (list (dict "ports" (list (dict "port" 8443)))))
}}
{{- end }}
