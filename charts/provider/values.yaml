# Required: the gateway's URL as users reach it, such as https://kbind.example.com.
externalURL: ""
# The PEM authority of externalURL and tunnel.url, if it is not a public one. Konnectors need it to get their tokens.
gatewayCA: ""
# Required: this cluster's API server as consumer clusters reach it, such as https://api.example.com:6443.
# With tunnel.carryAPIServer, only Grants with a static token need it.
externalAddress: ""
# The PEM authority of externalAddress, if it is not the cluster's own.
externalCA: ""
# The name in the API server's certificate, if it is not the host of externalAddress.
externalTLSServerName: ""
# An HTTP or SOCKS proxy through which consumers reach externalAddress. Every tenant gets this URL.
externalProxyURL: ""
# Shown in the portal and the CLI.
providerName: ""
# The https hosts from which the portal may load the icons of Exports. data: icons always show.
iconHosts: []
# The image in the install manifest that the gateway serves to consumers. Default: kbind-konnector in image.registry.
konnectorImage: ""

# Required: kubernetesAuth, oidc, or both.
# Accept this cluster's bearer tokens as logins.
kubernetesAuth: false
# Who may log in that way, as the subjects of a RoleBinding, such as [{kind: Group, name: developers}].
kubernetesAuthSubjects: []
oidc:
  issuerURL: ""
  clientID: ""
  # A Secret with the key clientSecret. A public client needs none.
  existingSecret: ""
  usernameClaim: ""
  groupsClaim: ""
  scopes: []
  # Default: <externalURL>/api/auth/oidc/callback.
  redirectURL: ""
  # Accept an e-mail address that the identity provider does not mark as verified.
  trustEmail: false
  # Claims that a login must have, such as {hd: example.com}. A public identity provider needs one.
  requiredClaims: {}
  # The PEM authority of issuerURL, if it is not a public one.
  ca: ""
# Members of these groups see and approve all Grants. Each entry is one whole name.
adminGroups: []
cookieKeys:
  # A Secret with the keys signingKey and encryptionKey. Without it the gateway makes its own.
  existingSecret: ""
sessionTTL: 12h
pickupTTL: 5m
# How long a cluster's token lasts, and so how long its sync outlives the gateway.
tokenTTL: 24h
apply:
  # Let the gateway apply a bundle to a cluster whose kubeconfig a user uploads.
  enabled: false
  allowedHosts: []

# For Exports that do not say: Tenant or Shared.
defaultIsolation: Tenant
# Where a Shared Grant's rights hold: Cluster, or Namespace for its home namespace alone.
issuerScope: Cluster
# Let a Shared Export open all Secrets of the cluster.
allowClusterWideSecrets: false
# Keep a Tenant Export Ready although a cluster-wide Grant can read its tenants' data.
allowSharedOverlap: false
maxNamespacesPerTenant: 500
# Added to every tenant namespace: labels, annotations, and objects (LimitRange, NetworkPolicy, ResourceQuota).
namespaceTemplate: {}
# The kinds through which the owners of a Secret or a Service are followed to the object that names it.
ownerKinds:
  - {apiGroups: [apps], resources: [deployments, statefulsets]}
  - {apiGroups: [batch], resources: [jobs]}
  - {apiGroups: [cert-manager.io], resources: [certificates]}
  - {apiGroups: [external-secrets.io], resources: [externalsecrets]}
  - {apiGroups: [postgresql.cnpg.io], resources: [clusters]}
  - {apiGroups: [secretgen.k14s.io], resources: [passwords, certificates, rsakeys, sshkeys]}
  - {apiGroups: [secretgen.carvel.dev], resources: [secrettemplates, secretimports]}
# More of the same, without repeating the list above.
extraOwnerKinds: []
admissionPolicy:
  # Stops issued accounts from minting tokens, and keeps the issuer and the templates service to their own.
  enabled: true
reaper:
  # Marks a Grant Stale when its consumer has been silent for ttl, which is at least 90s.
  enabled: false
  ttl: 30m
  interval: 1m
  # Also revoke it.
  revoke: false
  # With a tenant's last Grant, also delete its namespaces and the data in them.
  deleteBoundary: false
  # Delete a retained namespace that has been empty for this long, such as 720h.
  deleteEmptyAfter: ""

service:
  type: ClusterIP
  port: 80
  annotations: {}
# Both take their host from externalURL, and send /tunnel to the tunnel server if that is enabled.
ingress:
  enabled: false
  className: ""
  annotations: {}
  # The Secret with the host's certificate. Empty leaves TLS to the controller's default.
  tlsSecret: ""
httpRoute:
  enabled: false
  parentRefs: []
  annotations: {}

rbac:
  # Without it, the chart makes no role and no binding.
  create: true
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
  # Pins by service, such as {issuer: "sha256:..."}.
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
  # Peers that may reach the gateway and the tunnel server. Empty means anyone.
  gatewayFrom: []

issuer:
  # One replica leads; the others stand by.
  replicas: 2
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

gateway:
  replicas: 2
  # A kubernetes.io/tls Secret, to serve HTTPS from the pods themselves.
  tlsSecret: ""
  # Requests a second for each caller. 0 turns the limit off.
  rateLimit: 20
  # How many proxies in front append to X-Forwarded-For. Default: 1 with ingress or httpRoute, else 0.
  trustedProxies: null
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

tunnel:
  # Carries connections to the Services that Exports name, and their logs.
  enabled: false
  # Its https URL as consumers reach it, without /tunnel. Default: externalURL.
  url: ""
  # Let konnectors reach this cluster's API server through the tunnel.
  carryAPIServer: false
  # A kubernetes.io/tls Secret, to serve HTTPS from the pods themselves. Default: gateway.tlsSecret.
  tlsSecret: ""
  # At each replica.
  maxConnectionsPerTenant: 10000
  # How long a pod that is stopping goes on with its open connections.
  gracePeriodSeconds: 60
  service:
    type: ClusterIP
    port: 80
    annotations: {}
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

templates:
  # Serves Template and Instance: services that need no operator.
  enabled: false
  # Groups of your own in which Templates may publish, beside infrastructure.faros.sh. The service
  # can write every CRD and object of these, so list none that an operator uses.
  apiGroups: []
  # What Templates may create and read, in any namespace. A Role that one creates can grant no more.
  kinds:
    - {apiGroups: [""], resources: [configmaps, secrets, services, serviceaccounts, persistentvolumeclaims]}
    - {apiGroups: [apps], resources: [deployments, statefulsets]}
    - {apiGroups: [batch], resources: [jobs, cronjobs]}
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies]}
    - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes]}
    - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings]}
    - {apiGroups: [secretgen.k14s.io], resources: [passwords, certificates, rsakeys, sshkeys]}
    - {apiGroups: [secretgen.carvel.dev], resources: [secrettemplates]}
    - {apiGroups: [kappctrl.k14s.io], resources: [apps]}
    - {apiGroups: [pacto.trianalab.io], resources: [pactos]}
  # More of the same, without repeating the list above.
  extraKinds: []
  # Values for ${faros.NAME} in Templates. baseDomain also fills in expose.fqdn.
  settings: {}
  # The image of each toolchain in which development instances run, such as {node: "node:22-bookworm"}.
  devImages: {}
  # Where the resources of cluster-scoped Instances go. It stays when the chart is uninstalled.
  instanceNamespace: kbind-instances
  createInstanceNamespace: true
  replicas: 2
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
