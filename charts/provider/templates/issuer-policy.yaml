{{- /* RBAC cannot say which namespaces and roles the issuer may write. */}}
{{- define "kbind.issuer.fenced" }}
- {apiGroups: [""], resources: [namespaces, serviceaccounts, secrets, configmaps, resourcequotas, limitranges]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings, clusterroles, clusterrolebindings]}
{{- end }}

{{- /* It checks the namespace template in a dry run, outside its own namespaces. */}}
{{- define "kbind.issuer.fence" }}
- expression: >-
    request.?dryRun.orValue(false) && request.name.startsWith('kbind-') ? true :
    request.resource.resource in ['clusterroles', 'clusterrolebindings'] ?
    request.name.startsWith('kbind:') && !request.name.startsWith('kbind:bundle:') :
    (request.resource.resource == 'namespaces' ? request.name : variables.place).matches('^kbind-[0-9a-f]{10}(-|$)')
  message: the issuer may write only the namespaces and roles of kbind
  reason: Forbidden
- expression: >-
    !request.resource.resource.endsWith('rolebindings') || object == null ||
    object.roleRef.kind == 'Role' || object.roleRef.name.startsWith('kbind:')
  message: the issuer may bind only the roles of kbind
  reason: Forbidden
- expression: >-
    !request.resource.resource.endsWith('roles') || object == null ||
    (!has(object.aggregationRule) &&
    object.metadata.?labels.orValue({}).all(key, !key.startsWith('rbac.authorization.k8s.io/')) &&
    (object.?rules.orValue(null) == null || object.rules.all(rule, rule.?apiGroups.orValue([]).all(group,
    !(group in ['*', 'rbac.authorization.k8s.io', 'admissionregistration.k8s.io'])))))
  message: the issuer may give no right on RBAC or on admission, and aggregate no role
  reason: Forbidden
{{- end }}

{{- if .Values.admissionPolicy.enabled }}
{{ include "kbind.fence" (dict "root" $ "name" "issuer"
  "rules" (include "kbind.issuer.fenced" $) "validations" (include "kbind.issuer.fence" $))
}}
{{- end }}
