# What banner.rs needs in a cluster: its kind, and an account with its rights.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: banners.example.kbind.io
spec:
  group: example.kbind.io
  names: {kind: Banner, plural: banners}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: {type: object, required: [text], properties: {text: {type: string}}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: banner, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: banner}
rules:
  - {apiGroups: [example.kbind.io], resources: [banners], verbs: [list, watch]}
  - {apiGroups: [example.kbind.io], resources: [banners/status], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: banner}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: banner}
subjects: [{kind: ServiceAccount, name: banner, namespace: default}]
