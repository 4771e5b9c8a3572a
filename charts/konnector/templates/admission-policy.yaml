{{- /* What RBAC cannot say about the konnector's account. */}}
{{- define "kbind.konnector.fenced" }}
- {apiGroups: [""], resources: [secrets, configmaps]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings, clusterroles, clusterrolebindings]}
{{- end }}

{{- define "kbind.konnector.fence" }}
- expression: >-
    request.resource.resource != 'secrets' || object == null ||
    !(object.?type.orValue('') in ['kubernetes.io/service-account-token', 'bootstrap.kubernetes.io/token'] ||
    'openshift.io/internal-registry-auth-token.service-account' in object.metadata.?annotations.orValue({}))
  message: the konnector may not write the token of an account
  reason: Forbidden
- expression: >-
    request.resource.group != '' || variables.place == '{{ .Release.Namespace }}' ||
    !variables.place.matches('^(kube|openshift)-')
  message: the konnector may not write Secrets or ConfigMaps in a system namespace
  reason: Forbidden
- expression: >-
    request.resource.group != 'apiextensions.k8s.io' || [object, oldObject].all(crd, crd == null ||
    'core.kbind.io/schema-hash' in crd.metadata.?annotations.orValue({}))
  message: the konnector may write only the CRDs that it has installed
  reason: Forbidden
- expression: >-
    request.resource.group != 'rbac.authorization.k8s.io' ||
    (request.operation == 'UPDATE' && request.name.startsWith('kbind:bundle:') &&
    object.?rules == oldObject.?rules && object.?aggregationRule == oldObject.?aggregationRule &&
    object.?subjects == oldObject.?subjects && object.metadata.?labels == oldObject.metadata.?labels &&
    object.metadata.?annotations == oldObject.metadata.?annotations &&
    object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
    object.metadata.?finalizers.orValue([]).filter(name, name != 'core.kbind.io/cleanup') ==
    oldObject.metadata.?finalizers.orValue([]).filter(name, name != 'core.kbind.io/cleanup'))
  message: of RBAC, the konnector may change only its own finalizer on the roles of a bundle
  reason: Forbidden
{{- end }}

{{- if .Values.admissionPolicy.enabled }}
{{ include "kbind.fence" (dict "root" $ "name" "konnector"
  "rules" (include "kbind.konnector.fenced" $) "validations" (include "kbind.konnector.fence" $))
}}
{{- end }}
