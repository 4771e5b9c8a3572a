# Generated from charts/konnector by hack/generate.
apiVersion: v1
kind: Namespace
metadata:
  name: kbind
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kbind-konnector
  namespace: kbind
  labels:
    app.kubernetes.io/name: kbind-konnector
    app.kubernetes.io/part-of: kbind
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: kbind
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kbind-konnector
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kbind-konnector
  namespace: kbind
  labels:
    app.kubernetes.io/name: kbind-konnector
    app.kubernetes.io/part-of: kbind
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: kbind
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kbind-konnector
  labels:
    app.kubernetes.io/name: kbind-konnector
    app.kubernetes.io/part-of: kbind
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: kbind
rules:
  - apiGroups: [core.kbind.io]
    resources: [connections, bindings]
    verbs: [get, list, watch, update, patch]
  # autoBind keeps a ClusterBinding of its own.
  - apiGroups: [core.kbind.io]
    resources: [clusterbindings]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [core.kbind.io]
    resources: [connections/status, connections/finalizers, clusterbindings/status, bindings/status]
    verbs: [update, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch, create, update, patch, delete]
  # For its finalizer on the roles of bundles. The admission policy allows no other change.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [list, watch, patch]
  # Restoring stranded copies recreates their namespaces.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kbind-konnector
  labels:
    app.kubernetes.io/name: kbind-konnector
    app.kubernetes.io/part-of: kbind
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: kbind
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kbind-konnector}
subjects:
  - kind: ServiceAccount
    name: kbind-konnector
    namespace: kbind
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kbind-konnector
  namespace: kbind
  labels:
    app.kubernetes.io/name: kbind-konnector
    app.kubernetes.io/part-of: kbind
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: kbind
rules:
  # Leader election, and the record of each heartbeat that tells this cluster from a clone.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch, delete]
  # Kubeconfigs, and this cluster's key.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kbind-cluster-key]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kbind-konnector
  namespace: kbind
  labels:
    app.kubernetes.io/name: kbind-konnector
    app.kubernetes.io/part-of: kbind
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: kbind
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kbind-konnector}
subjects:
  - kind: ServiceAccount
    name: kbind-konnector
    namespace: kbind
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kbind-konnector
  namespace: kbind
  labels:
    app.kubernetes.io/name: kbind-konnector
    app.kubernetes.io/part-of: kbind
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: kbind
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: kbind-konnector
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kbind-konnector
        app.kubernetes.io/part-of: kbind
        app.kubernetes.io/version: "0.1.0"
        app.kubernetes.io/managed-by: kbind
    spec:
      serviceAccountName: kbind-konnector
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: kbind-konnector
      containers:
        - name: konnector
          image: KONNECTOR_IMAGE
          imagePullPolicy: IfNotPresent
          args:
            - --namespace=kbind
            - --health-probe-bind-address=:8081
            - --metrics-bind-address=:8085
            - --log-level=info
            - --log-format=json
            - --leader-elect
          ports:
            - {name: health, containerPort: 8081}
            - {name: metrics, containerPort: 8085}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 20m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kbind-konnector
  labels:
    app.kubernetes.io/name: kbind-konnector
    app.kubernetes.io/part-of: kbind
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: kbind
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {"apiGroups":[""],"apiVersions":["*"],"operations":["CREATE","UPDATE","DELETE"],"resources":["secrets","configmaps"]}
      - {"apiGroups":["apiextensions.k8s.io"],"apiVersions":["*"],"operations":["CREATE","UPDATE","DELETE"],"resources":["customresourcedefinitions"]}
      - {"apiGroups":["rbac.authorization.k8s.io"],"apiVersions":["*"],"operations":["CREATE","UPDATE","DELETE"],"resources":["roles","rolebindings","clusterroles","clusterrolebindings"]}
  matchConditions:
    - name: from-the-service
      expression: "request.userInfo.username == 'system:serviceaccount:kbind:kbind-konnector'"
  variables:
    - name: place
      expression: "has(request.namespace) ? request.namespace : ''"
  validations:
    - expression: >-
        request.resource.resource != 'secrets' || object == null ||
        !(object.?type.orValue('') in ['kubernetes.io/service-account-token', 'bootstrap.kubernetes.io/token'] ||
        'openshift.io/internal-registry-auth-token.service-account' in object.metadata.?annotations.orValue({}))
      message: the konnector may not write the token of an account
      reason: Forbidden
    - expression: >-
        request.resource.group != '' || variables.place == 'kbind' ||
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kbind-konnector
  labels:
    app.kubernetes.io/name: kbind-konnector
    app.kubernetes.io/part-of: kbind
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: kbind
spec:
  policyName: kbind-konnector
  validationActions: [Deny]
