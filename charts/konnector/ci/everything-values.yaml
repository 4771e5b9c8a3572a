# Turns on all that the chart can render, for its tests.
image:
  registry: registry.example.com/kbind
  digests: {konnector: "sha256:0000000000000000000000000000000000000000000000000000000000000000"}
  pullSecrets: [registry]
rbac: {boundResourceGroups: [cert-manager.io]}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
shards: [bulk]
extraArgs: [--max-in-flight=8]
extraEnv: [{name: HTTPS_PROXY, value: "http://proxy.example.com:3128"}]
podLabels: {team: platform}
podAnnotations: {example.com/owner: platform}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
affinity: {nodeAffinity: {}}
priorityClassName: system-cluster-critical
contracts: {enabled: true, plainHTTPRegistries: ["registry.internal:5000"]}
packages: {enabled: true, plainHTTPRegistries: ["registry.internal:5000"]}
secretgen: {enabled: true, secretTemplates: true}
serviceAccount: {annotations: {example.com/role: kbind}}
extraVolumes: [{name: roots, configMap: {name: roots}}]
extraVolumeMounts: [{name: roots, mountPath: /etc/roots}]
tunnel: {enabled: true, gracePeriodSeconds: 300}
