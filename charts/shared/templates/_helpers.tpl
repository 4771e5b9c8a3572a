{{/*
What both charts share. Each links to this folder as templates/shared.
Unless it says otherwise, a template takes the root and a service's short name: (list $ "issuer").
Objects have fixed names, because a cluster runs each service once.
*/}}

{{- define "kbind.labels" -}}
{{- $root := index . 0 -}}
{{ include "kbind.selector" . }}
app.kubernetes.io/part-of: kbind
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{- define "kbind.selector" -}}
app.kubernetes.io/name: kbind-{{ index . 1 }}
{{- end }}

{{- define "kbind.metadata" -}}
name: kbind-{{ index . 1 }}
namespace: {{ (index . 0).Release.Namespace }}
labels: {{- include "kbind.labels" . | nindent 2 }}
{{- end }}

{{- define "kbind.image" -}}
{{- $root := index . 0 -}}
{{- $name := index . 1 -}}
{{- $image := $root.Values.image -}}
{{- /* A values file gives a tag of digits as a float, which would print with an exponent. */ -}}
{{- $tag := kindIs "float64" $image.tag | ternary (int64 $image.tag) $image.tag -}}
{{ trimSuffix "/" $image.registry }}/kbind-{{ $name }}:{{ $tag | default $root.Chart.AppVersion }}
{{- with get $image.digests $name }}@{{ . }}{{ end }}
{{- end }}

{{/*
A Deployment and what goes with it. Takes a dict: root, name, pod (the values that shape the pod),
args (a YAML list) and, if any, shard, ports, annotations, and files (volumes for /etc/kbind/<key>).
A name such as tunnel-agent means that command of the image tunnel, which drains for
pod.gracePeriodSeconds. ingress adds rules to the NetworkPolicy, and scratch is the size of a /tmp.
*/}}
{{- define "kbind.workload" -}}
{{- $root := .root -}}
{{- $service := list .root (list .name .shard | compact | join "-") -}}
{{- $words := splitList "-" .name -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
spec:
  replicas: {{ .pod.replicas }}
  selector:
    matchLabels: {{- include "kbind.selector" $service | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kbind.labels" $service | nindent 8 }}
        {{- with .pod.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with merge (dict) .pod.podAnnotations (.annotations | default dict) }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: kbind-{{ .name }}
      {{- /* Service links would set KBIND_* variables, which the services read as flags. */}}
      enableServiceLinks: false
      {{- if rest $words }}
      terminationGracePeriodSeconds: {{ add .pod.gracePeriodSeconds 10 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      {{- with $root.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .pod "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "kbind.selector" $service | nindent 14 }}
      containers:
        - name: {{ .name }}
          image: {{ include "kbind.image" (list $root (first $words)) }}
          imagePullPolicy: {{ $root.Values.image.pullPolicy }}
          args:
            {{- range rest $words }}
            - {{ . }}
            - --grace-period={{ int $.pod.gracePeriodSeconds }}s
            {{- end }}
            - --namespace={{ $root.Release.Namespace }}
            - --health-probe-bind-address=:8081
            - --metrics-bind-address=:8085
            - --log-level={{ $root.Values.log.level }}
            - --log-format={{ $root.Values.log.format }}
            {{- concat (fromYamlArray .args) .pod.extraArgs | toYaml | nindent 12 }}
          {{- with .pod.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: health, containerPort: 8081}
            - {name: metrics, containerPort: 8085}
            {{- with .ports }}{{ toYaml . | nindent 12 }}{{ end }}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
          {{- if .ports }}
          # Keeps answering until the proxies in front have heard that the pod is going.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          {{- end }}
          resources: {{- toYaml .pod.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          {{- $mounts := $root.Values.extraVolumeMounts }}
          {{- $volumes := $root.Values.extraVolumes }}
          {{- range $name, $source := .files }}
          {{- $mounts = append $mounts (dict "name" $name "mountPath" (print "/etc/kbind/" $name) "readOnly" true) }}
          {{- $volumes = append $volumes (merge (dict "name" $name) $source) }}
          {{- end }}
          {{- with .scratch }}
          {{- $mounts = append $mounts (dict "name" "scratch" "mountPath" "/tmp") }}
          {{- $volumes = append $volumes (dict "name" "scratch" "emptyDir" (dict "sizeLimit" .)) }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if gt (int .pod.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kbind.selector" $service | nindent 6 }}
{{- end }}
{{- if $root.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "kbind.selector" $service | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
      {{- with $root.Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- range .ports }}
    - ports: [{port: {{ .name }}}]
      {{- with $root.Values.networkPolicy.gatewayFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- range .ingress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- if $root.Values.monitoring.serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  name: kbind-{{ index $service 1 }}-metrics
  namespace: {{ $root.Release.Namespace }}
  labels: {{- include "kbind.labels" $service | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "kbind.selector" $service | nindent 4 }}
  ports:
    - {name: metrics, port: 8085, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
    {{- with $root.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "kbind.selector" $service | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
{{- end }}

{{/* The CRDs in one of the chart's files: (list $ "files/crds.yaml"). */}}
{{- define "kbind.crds" -}}
{{- $root := index . 0 -}}
{{- if $root.Values.installCRDs }}
{{- /* Deleting a CRD deletes its objects, so neither Helm nor Argo CD may. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- range regexSplit "(?m)^---\\s*$" ($root.Files.Get (index . 1)) -1 }}
{{- with fromYaml . }}
---
{{ merge . (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The CRDs, alert rules and dashboard in the chart's files/. */}}
{{- define "kbind.files" -}}
{{- $root := index . 0 -}}
{{- include "kbind.crds" (list $root "files/crds.yaml") }}
{{- if $root.Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "kbind.metadata" . | nindent 2 }}
    {{- with $root.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- $root.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $root.Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kbind-{{ index . 1 }}-dashboard
  namespace: {{ $root.Release.Namespace }}
  labels: {{- include "kbind.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  kbind-{{ index . 1 }}.json: {{ $root.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}

{{- define "kbind.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kbind.metadata" . | nindent 2 }}
  {{- with (index . 0).Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/*
An admission policy on what a service's account writes, and its binding. Takes a dict: root, name,
rules (the resources, as YAML) and validations (as YAML).
*/}}
{{- define "kbind.fence" -}}
{{- $name := print "kbind-" .name -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "kbind.labels" (list .root .name) | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- range fromYamlArray .rules }}
      - {{ merge . (dict "apiVersions" (list "*") "operations" (list "CREATE" "UPDATE" "DELETE")) | toJson }}
      {{- end }}
  matchConditions:
    - name: from-the-service
      expression: "request.userInfo.username == 'system:serviceaccount:{{ .root.Release.Namespace }}:kbind-{{ .name }}'"
  variables:
    - name: place
      expression: "has(request.namespace) ? request.namespace : ''"
  validations: {{- trim .validations | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "kbind.labels" (list .root .name) | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
