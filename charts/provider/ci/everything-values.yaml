# Turns on all that the chart can render, for its tests.
externalURL: https://kbind.example.com:8443
externalAddress: https://api.example.com:6443
gatewayCA: a third PEM file
externalCA: a PEM file
externalTLSServerName: kubernetes.default.svc
providerName: "Platform: the \"good\" one"
kubernetesAuth: true
kubernetesAuthSubjects: [{kind: Group, name: developers}]
oidc:
  requiredClaims: {hd: example.com, email_verified: true}
  issuerURL: https://id.example.com
  clientID: kbind
  existingSecret: kbind-oidc
  usernameClaim: email
  groupsClaim: groups
  scopes: [openid, email, groups]
  redirectURL: https://kbind.example.com:8443/api/auth/oidc/callback
  trustEmail: true
  ca: another PEM file
adminGroups: [platform, security]
cookieKeys: {existingSecret: kbind-keys}
apply: {enabled: true, allowedHosts: ["*.example.com"]}
defaultIsolation: Shared
issuerScope: Namespace
allowClusterWideSecrets: true
allowSharedOverlap: true
namespaceTemplate: {labels: {example.com/tier: tenant}}
reaper: {enabled: true, ttl: 1h30m, revoke: true, deleteBoundary: true, deleteEmptyAfter: 720h}
service: {type: LoadBalancer, port: 443, annotations: {example.com/owner: platform}}
ingress: {enabled: true, className: public, tlsSecret: kbind-tls, annotations: {example.com/owner: platform}}
httpRoute: {enabled: true, parentRefs: [{name: public, namespace: gateways}], annotations: {example.com/owner: platform}}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
networkPolicy:
  enabled: true
  gatewayFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: gateways}}}]
gateway: {tlsSecret: kbind-tls, rateLimit: 0, trustedProxies: 2, podAnnotations: {example.com/owner: platform}}
contracts: {enabled: true, plainHTTPRegistries: ["registry.internal:5000"]}
packages: {enabled: true, plainHTTPRegistries: ["registry.internal:5000"]}
secretgen: {enabled: true, secretTemplates: true}
serviceAccount: {annotations: {example.com/role: kbind}}
extraVolumes: [{name: roots, configMap: {name: roots}}]
extraVolumeMounts: [{name: roots, mountPath: /etc/roots}]
tunnel: {enabled: true, carryAPIServer: true, gracePeriodSeconds: 300, service: {annotations: {example.com/owner: platform}}}
