{{- $service := list $ "gateway" }}
{{- $tunnel := .Values.tunnel }}
{{- $tunnelPaths := $tunnel.enabled | ternary (list "/tunnel" "/dataplane") list }}
{{- $url := urlParse .Values.externalURL -}}
apiVersion: v1
kind: Service
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "kbind.selector" $service | nindent 4 }}
  ports:
    - name: web
      port: {{ .Values.service.port }}
      targetPort: web
      appProtocol: {{ .Values.gateway.tlsSecret | empty | ternary "http" "https" }}
{{- with .Values.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if eq $url.scheme "https" }}
  tls:
    - hosts: [{{ quote $url.hostname }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    - host: {{ quote $url.hostname }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: kbind-gateway, port: {name: web}}
          {{- range $tunnelPaths }}
          - path: {{ . }}
            pathType: Prefix
            backend:
              service: {name: kbind-tunnel-server, port: {name: web}}
          {{- end }}
{{- end }}
{{- end }}
{{- with .Values.httpRoute }}
{{- if .enabled }}
{{- if not .parentRefs }}
{{- fail "Set httpRoute.parentRefs to the Gateway that the route attaches to, such as [{name: public, namespace: gateways}]." }}
{{- end }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {{- include "kbind.metadata" $service | nindent 2 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  parentRefs: {{- toYaml .parentRefs | nindent 4 }}
  hostnames: [{{ quote $url.hostname }}]
  rules:
    # The defaults are spelled out, so that Argo CD sees no difference.
    - matches:
        - path: {type: PathPrefix, value: /}
      backendRefs:
        - {group: "", kind: Service, name: kbind-gateway, port: {{ $.Values.service.port }}, weight: 1}
    {{- range $tunnelPaths }}
    - matches:
        - path: {type: PathPrefix, value: {{ . }}}
      backendRefs:
        - {group: "", kind: Service, name: kbind-tunnel-server, port: {{ $tunnel.service.port }}, weight: 1}
    {{- end }}
{{- end }}
{{- end }}
