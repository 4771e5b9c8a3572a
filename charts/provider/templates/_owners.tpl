{{/* The rules of a role that may follow owner references. */}}
{{- define "kbind.ownerRules" -}}
{{- $owners := concat .Values.ownerKinds .Values.extraOwnerKinds }}
{{- range .Values.templates.enabled | ternary .Values.templates.extraKinds list }}
{{- if not (or (has "" .apiGroups) (has "*" .apiGroups)) }}
{{- $owners = append $owners . }}
{{- end }}
{{- end }}
{{- range $owners }}
- apiGroups: {{ toJson .apiGroups }}
  resources: {{ toJson .resources }}
  verbs: [get]
{{- end }}
{{- end }}
