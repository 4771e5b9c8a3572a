{{- /* What RBAC cannot say about the agent's account. */}}
{{- define "kbind.tunnel.fenced" }}
- {apiGroups: [""], resources: [services]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices]}
{{- end }}

{{- define "kbind.tunnel.fence" }}
- expression: >-
    [object, oldObject].all(it, it == null || 'core.kbind.io/tunnel' in it.metadata.?labels.orValue({}))
  message: the tunnel agent may write only the Services and EndpointSlices that it has made
  reason: Forbidden
- expression: >-
    object == null || request.resource.resource != 'services' ||
    (object.spec.type == 'ClusterIP' && object.spec.?externalIPs.orValue([]) == [])
  message: the tunnel agent may write only Services that have a cluster IP alone
  reason: Forbidden
- expression: >-
    object == null || request.resource.resource != 'endpointslices' ||
    object.metadata.name == object.metadata.labels[?'kubernetes.io/service-name'].orValue('') + '-kbind'
  message: the tunnel agent may write only an EndpointSlice that is named after its Service
  reason: Forbidden
- expression: "request.name != 'kubernetes'"
  message: a Service named kubernetes would stand in for the API server in the pods of its namespace
  reason: Forbidden
- expression: "!variables.place.matches('^(kube|openshift)-')"
  message: the tunnel agent may not write in a system namespace
  reason: Forbidden
{{- end }}

{{- if .Values.tunnel.enabled }}
{{- $service := list $ "tunnel-agent" }}
{{ include "kbind.account" $service }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind-tunnel-agent
  labels: {{- include "kbind.labels" $service | nindent 4 }}
rules:
  - apiGroups: [core.kbind.io]
    resources: [connections, clusterbindings, bindings]
    verbs: [list, watch]
  - apiGroups: [core.kbind.io]
    resources: [clusterbindings/status, bindings/status]
    verbs: [patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  # To learn which namespace a connection comes from.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, patch, delete]
  {{- with without .Values.rbac.boundResourceGroups "" "*" }}
  - apiGroups: {{ toJson . }}
    resources: ["*"]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kbind-tunnel-agent
  labels: {{- include "kbind.labels" $service | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kbind-tunnel-agent}
subjects:
  - {kind: ServiceAccount, name: kbind-tunnel-agent, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
rules:
  # The konnector puts the tunnel's tokens here, and no other credential.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kbind-tunnel-tokens]
    verbs: [list, watch]
  # One replica writes; all of them carry connections.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kbind-tunnel-agent]
    verbs: [get, update, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kbind-tunnel-agent}
subjects:
  - {kind: ServiceAccount, name: kbind-tunnel-agent, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- if .Values.admissionPolicy.enabled }}
---
{{ include "kbind.fence" (dict "root" $ "name" "tunnel-agent"
  "rules" (include "kbind.tunnel.fenced" $) "validations" (include "kbind.tunnel.fence" $))
}}
{{- end }}
---
{{ include "kbind.workload" (dict "root" $ "name" "tunnel-agent" "pod" .Values.tunnel "args" "- --max-connections-per-link=1000"
  "ingress" (list (dict "ports" (list (dict "port" 10000 "endPort" 19999)))))
}}
{{- end }}
