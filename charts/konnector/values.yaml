rbac:
  # Without it, the chart makes no role and no binding.
  create: true
  # A bundle brings the roles that it needs. Besides those, the konnector may read and write these API
  # groups, such as [cert-manager.io]. With any entry it may also read and write all Secrets and ConfigMaps.
  boundResourceGroups: []
admissionPolicy:
  # Stops the konnector from making tokens, and from changing RBAC or CRDs that are not its own.
  enabled: true
serviceAccount:
  # For the account of each service.
  annotations: {}
# For the pods of each service.
extraVolumes: []
extraVolumeMounts: []

image:
  # Where hack/images pushed to. Images are named <registry>/kbind-<service>:<tag>.
  registry: localhost
  # Default: the chart's appVersion.
  tag: ""
  # Pins by service, such as {konnector: "sha256:..."}.
  digests: {}
  pullPolicy: IfNotPresent
  # Names of Secrets in this namespace.
  pullSecrets: []

# The CRDs are upgraded with the chart, and stay when it is uninstalled.
installCRDs: true

log:
  level: info
  # json or text.
  format: json

monitoring:
  # These two need the Prometheus operator's CRDs.
  serviceMonitor: false
  alerts: false
  # Labels by which your Prometheus selects them.
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false

networkPolicy:
  # Closes every incoming port but those below. Outgoing traffic stays open.
  enabled: false
  # NetworkPolicy peers that may read the metrics. Empty means anyone.
  metricsFrom: []

# One more Deployment for each name, which serves the Connections labelled core.kbind.io/shard=<name>.
shards: []

# One replica leads and syncs; the others stand by.
replicas: 2
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 1Gi}
extraArgs: []
extraEnv: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

tunnel:
  # Puts the Services of bound objects into their namespaces, and carries the connections to them.
  enabled: false
  # How long a pod that is stopping goes on with its open connections.
  gracePeriodSeconds: 60
  replicas: 2
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 512Mi}
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

secretgen:
  # Serves Password, Certificate, RSAKey, SSHKey, SecretTemplate, SecretExport and SecretImport.
  # Leave it off where Carvel's secretgen-controller, or the other chart's, runs already.
  enabled: false
  # Let a SecretTemplate read as the account that it names. The service may then act as any account.
  secretTemplates: false
  replicas: 2
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

contracts:
  # Serves Pacto and PactoRevision, and checks services against their contracts. It may read every
  # Secret, Service and workload. Leave it off where Pacto's operator, or the other chart's, runs already.
  enabled: false
  # Registries that are reached without TLS, such as registry.internal:5000.
  plainHTTPRegistries: []
  replicas: 2
  # The limit also covers the four processes in which bundles are validated.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 1536Mi}
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

packages:
  # Serves Carvel's App, Package, PackageRepository and PackageInstall. The service may read every
  # Secret and act as any account. Leave it off where kapp-controller, or the other chart's, runs already.
  enabled: false
  # Its Packages can be installed in every namespace. It stays when the chart is uninstalled.
  globalNamespace: kapp-controller-packaging-global
  createGlobalNamespace: true
  # Registries that are reached without TLS, such as registry.internal:5000.
  plainHTTPRegistries: []
  replicas: 2
  # The limit also covers the runs of ytt, helm, cue and git.
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 4Gi}
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
