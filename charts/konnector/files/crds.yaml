# Generated from crates/api by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: connections.core.kbind.io
spec:
  group: core.kbind.io
  names:
    categories:
    - kbind
    kind: Connection
    plural: connections
    singular: connection
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.kubeconfigSecretRef.name
      name: Secret
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "The link from this cluster to one provider: its credentials, its identity and the APIs that it exports."
        properties:
          spec:
            description: How to reach the provider, and how its schemas come here.
            properties:
              allowedNamespaces:
                description: |-
                  The namespaces whose Bindings may use this Connection. Empty means all. It does not limit a
                  ClusterBinding.
                items:
                  type: string
                type: array
              autoBind:
                default: false
                description: Keep a ClusterBinding, named after this Connection, that binds every exported API.
                type: boolean
              consumerID:
                description: |-
                  Who this cluster is to the provider, such as prod-eu; by default the cluster's UID. A
                  rebuilt cluster with the same ID can take its objects back. Immutable, set or not.
                maxLength: 63
                nullable: true
                pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                type: string
              gateway:
                description: |-
                  Where this cluster's key gets expiring tokens. With it, the konnector writes the kubeconfig
                  into that Secret itself.
                properties:
                  ca:
                    description: The PEM authorities of those URLs, if they are not public ones.
                    nullable: true
                    type: string
                  code:
                    description: Enrols one cluster's key, within 24 hours of the bundle's pickup.
                    maxLength: 128
                    nullable: true
                    type: string
                  grant:
                    description: The Grant's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                  tunnelURL:
                    description: The tunnel's URL, for a service whose Services are carried.
                    maxLength: 2048
                    nullable: true
                    pattern: ^https?://[^/@ ]+/?$
                    type: string
                  url:
                    description: The gateway's URL, exactly as the provider names it.
                    maxLength: 2048
                    pattern: ^https?://[^/@ ]+/?$
                    type: string
                required:
                - grant
                - url
                type: object
              kubeconfigSecretRef:
                description: The Secret with the provider's kubeconfig. Immutable; the Secret's content may change.
                properties:
                  key:
                    default: kubeconfig
                    description: The key that holds the kubeconfig.
                    type: string
                  name:
                    description: The Secret's name.
                    minLength: 1
                    type: string
                  namespace:
                    description: The Secret's namespace, which must be the konnector's.
                    minLength: 1
                    type: string
                required:
                - name
                - namespace
                type: object
                x-kubernetes-validations:
                - message: kubeconfigSecretRef is immutable
                  rule: self == oldSelf
              namespaceMapping:
                default: Identity
                description: |-
                  Identity: an object has the same namespace on both sides. Claimed: the provider assigns a
                  namespace through a NamespaceClaim. Immutable.
                enum:
                - Identity
                - Claimed
                type: string
                x-kubernetes-validations:
                - message: namespaceMapping is immutable
                  rule: self == oldSelf
              schema:
                default: {}
                description: Where schemas are read, which are installed, and whether they follow the provider.
                properties:
                  pullPolicy:
                    default: Bound
                    description: "Bound: install the CRDs that bindings name. All: every exported one. None: install nothing."
                    enum:
                    - Bound
                    - All
                    - None
                    type: string
                  source:
                    default: Auto
                    description: |-
                      CRD: the provider's labelled CRDs. OpenAPI: its discovery and OpenAPI documents. Auto:
                      OpenAPI on kcp or where CRDs cannot be listed, else CRD.
                    enum:
                    - Auto
                    - CRD
                    - OpenAPI
                    type: string
                  updatePolicy:
                    default: Always
                    description: |-
                      Always: follow the provider's changes. Once: keep the first schema. Compatible: follow
                      harmless changes, and hold breaking ones until a binding's acceptedSchemas has their hash.
                    enum:
                    - Always
                    - Once
                    - Compatible
                    type: string
                type: object
              suspend:
                description: Stop all writes through this Connection but the heartbeat.
                type: boolean
            required:
            - kubeconfigSecretRef
            type: object
            x-kubernetes-validations:
            - message: consumerID is immutable
              rule: has(self.consumerID) == has(oldSelf.consumerID) && (!has(self.consumerID) || self.consumerID == oldSelf.consumerID)
          status:
            default:
              observedGeneration: -1
            description: What the konnector has seen of the provider.
            properties:
              activeSchemaSource:
                description: "The schema source in use: CRD or OpenAPI."
                nullable: true
                type: string
              conditions:
                description: SecretValid, Connected, SchemaInSync, PermissionDenied, Ready and, with a gateway, TokenRenewed.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and the next step, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that was judged.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: The cause in one word, for programs and for the troubleshooting page.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect this is.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              consumerIDHolder:
                description: |-
                  While another cluster holds this consumer ID: its UID, which is the value to give the
                  annotation core.kbind.io/take-over. A clone has this cluster's own.
                nullable: true
                type: string
              exportedAPIs:
                description: The APIs that the provider exports to these credentials.
                items:
                  description: An API that the provider exports.
                  properties:
                    group:
                      description: The API group.
                      type: string
                    name:
                      description: "The name to bind: <plural>.<group>."
                      type: string
                    resource:
                      description: The plural name of the resource.
                      type: string
                    scope:
                      description: Namespaced or Cluster.
                      type: string
                    versions:
                      description: The versions that the provider serves.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: set
                  required:
                  - group
                  - name
                  - resource
                  - scope
                  - versions
                  type: object
                type: array
              localClusterUID:
                description: This cluster's identity, pinned at the first contact.
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: localClusterUID is immutable once set
                  rule: oldSelf == '' || self == oldSelf
              observedGeneration:
                default: -1
                description: The generation that this status is about; -1 until the konnector has seen the object.
                format: int64
                type: integer
              publicKey:
                description: "With a gateway: this cluster's public key, which the Grant has to list."
                nullable: true
                type: string
              remoteClusterUID:
                description: The provider's identity, pinned at the first contact. Another cluster is refused.
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: remoteClusterUID is immutable once set
                  rule: oldSelf == '' || self == oldSelf
            type: object
        required:
        - spec
        title: Connection
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterbindings.core.kbind.io
spec:
  group: core.kbind.io
  names:
    categories:
    - kbind
    kind: ClusterBinding
    plural: clusterbindings
    singular: clusterbinding
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.connectionRef.name
      name: Connection
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Syncs the objects of some of a provider's APIs, in every namespace.
        properties:
          spec:
            description: Which APIs to sync, through which Connection.
            properties:
              acceptedSchemas:
                description: |-
                  The crdHash of each schema whose breaking changes are accepted, under updatePolicy
                  Compatible.
                items:
                  type: string
                type: array
              apis:
                description: The APIs to sync. Removing one stops its sync and deletes nothing.
                items:
                  description: Names an API.
                  properties:
                    name:
                      description: "The name of its CRD: <plural>.<group>."
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                minItems: 1
                type: array
              clientNamespaces:
                description: More namespaces whose pods may connect to those Services, besides each Service's own.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                type: array
              conflictPolicy:
                default: Fail
                description: |-
                  When the provider already has an object of the same name. Fail: leave it and report a
                  conflict. Adopt: take it over, unless it is another consumer's.
                enum:
                - Fail
                - Adopt
                type: string
              connectionRef:
                description: The Connection to the provider.
                properties:
                  name:
                    description: The Connection's name.
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              deletionPolicy:
                default: Delete
                description: |-
                  What deleting this binding does. Delete: its objects are deleted on both sides. Orphan:
                  the sync stops and everything stays.
                enum:
                - Delete
                - Orphan
                type: string
              relatedResources:
                description: Secrets and ConfigMaps to sync beside the objects. Rules add up.
                items:
                  description: A rule that selects Secrets or ConfigMaps to sync beside the bound objects.
                  properties:
                    direction:
                      description: "Which side has the original: FromProvider or FromConsumer."
                      enum:
                      - FromProvider
                      - FromConsumer
                      type: string
                    group:
                      default: ""
                      description: The API group of the resource. Secrets and ConfigMaps are in the group "".
                      type: string
                    resource:
                      description: "What the rule selects: secrets or configmaps."
                      enum:
                      - secrets
                      - configmaps
                      type: string
                    selector:
                      description: Which ones to sync. Without a selector, all in the bound namespaces.
                      nullable: true
                      properties:
                        labelSelector:
                          description: Selects by label.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                description: One requirement on one label.
                                properties:
                                  key:
                                    description: The label.
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    type: string
                                  values:
                                    description: The values, for In and NotIn only.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                        names:
                          description: Selects by exact name.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: set
                        references:
                          description: Selects what bound objects name, each in its own namespace.
                          items:
                            description: Names a Secret or ConfigMap from the fields of each bound object.
                            properties:
                              api:
                                description: The bound API whose objects are read, as <plural>.<group>.
                                minLength: 1
                                type: string
                              name:
                                description: A kubectl JSONPath template, such as {.spec.secretName} or {.metadata.name}-app.
                                maxLength: 1024
                                minLength: 1
                                type: string
                            required:
                            - api
                            - name
                            type: object
                          maxItems: 32
                          type: array
                      type: object
                    types:
                      description: |-
                        The types, besides kubernetes.io/tls, that a Secret with no owner may have where a reference
                        lets the tenant choose its whole name. Only the rules of an Export or a Grant use this.
                      items:
                        type: string
                      maxItems: 16
                      type: array
                  required:
                  - direction
                  - resource
                  type: object
                type: array
              services:
                description: The provider's Services that appear beside the objects. This needs the tunnel agent.
                items:
                  description: Names the Services of each object of an API, which the tunnel carries to the consumer.
                  properties:
                    api:
                      description: One of the listed APIs, by CRD name.
                      minLength: 1
                      type: string
                    name:
                      description: |-
                        A kubectl JSONPath template that gives the Service's name for an object, such as
                        {.metadata.name}-rw.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    rewriteHosts:
                      description: Puts the Service's bare name in place of its full names, in delivered Secrets and ConfigMaps.
                      type: boolean
                  required:
                  - api
                  - name
                  type: object
                maxItems: 16
                type: array
              suspend:
                description: Stop all writes for this binding, on both sides.
                type: boolean
            required:
            - apis
            - connectionRef
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the sync is going.
            properties:
              boundAPIs:
                description: The state of each API.
                items:
                  description: The state of one API of a binding.
                  properties:
                    conflictCount:
                      description: Objects that are not synced because the provider's object is someone else's.
                      format: int32
                      type: integer
                    crdHash:
                      description: The hash of the schema installed here.
                      nullable: true
                      type: string
                    deleted:
                      description: The first fifty of those.
                      items:
                        description: An object whose deletion can still be undone.
                        properties:
                          name:
                            description: The <namespace>/<name> that it had here.
                            type: string
                          until:
                            description: |-
                              When its copy goes, by this cluster's clock and the service's present retention. It is absent
                              if the service no longer has one.
                            format: date-time
                            nullable: true
                            type: string
                        required:
                        - name
                        type: object
                      type: array
                    deletedCount:
                      description: Deleted objects whose copy the provider keeps for a while.
                      format: int32
                      type: integer
                    failedCount:
                      description: Objects that the provider refused.
                      format: int32
                      type: integer
                    heldSchema:
                      description: The provider's schema, while updatePolicy Compatible holds it back.
                      nullable: true
                      properties:
                        changes:
                          description: The first fifty breaking changes.
                          items:
                            type: string
                          type: array
                        hash:
                          description: The value to add to acceptedSchemas.
                          type: string
                      required:
                      - changes
                      - hash
                      type: object
                    message:
                      description: The cause and the next step.
                      nullable: true
                      type: string
                    name:
                      description: "The API: <plural>.<group>."
                      type: string
                    problems:
                      description: The first ten objects that are in conflict or refused.
                      items:
                        description: Why one object is not synced.
                        properties:
                          message:
                            description: The cause and the next step.
                            type: string
                          name:
                            description: The object's name.
                            type: string
                          namespace:
                            description: The object's namespace, if it has one.
                            nullable: true
                            type: string
                          reason:
                            description: The cause in one word.
                            type: string
                        required:
                        - message
                        - name
                        - reason
                        type: object
                      type: array
                    reason:
                      description: AsExpected, or why this API or some of its objects are not synced.
                      nullable: true
                      type: string
                    recovery:
                      description: "While another cluster holds the consumer ID: how its copies compare with the objects here."
                      nullable: true
                      properties:
                        differing:
                          description: Copies that the object here would overwrite with other content.
                          format: int32
                          type: integer
                        matching:
                          description: Copies with the same content as the object here.
                          format: int32
                          type: integer
                        missing:
                          description: Copies with no object here.
                          format: int32
                          type: integer
                      required:
                      - differing
                      - matching
                      - missing
                      type: object
                    stranded:
                      description: The first fifty stranded copies, each as the <namespace>/<name> that its object had here.
                      items:
                        type: string
                      type: array
                    strandedCount:
                      description: |-
                        Copies at the provider whose object here is gone. They are kept until the annotation
                        core.kbind.io/stranded settles them.
                      format: int32
                      type: integer
                    syncedCount:
                      description: Objects whose copy at the provider is current.
                      format: int32
                      type: integer
                  required:
                  - name
                  type: object
                type: array
              conditions:
                description: |-
                  Connected, Synced, Conflicts, PermissionDenied and Ready. Deprecated and OutOfDate are present
                  while they are true, and ServicesReachable if there is a rule for Services.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and the next step, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that was judged.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: The cause in one word, for programs and for the troubleshooting page.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect this is.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                default: -1
                description: The generation that this status is about; -1 until the konnector has seen the object.
                format: int64
                type: integer
              services:
                description: The first fifty Services, beginning with those that cannot be reached.
                items:
                  description: Whether one Service can be reached.
                  properties:
                    message:
                      description: The cause and the next step.
                      nullable: true
                      type: string
                    name:
                      description: The Service's name.
                      type: string
                    namespace:
                      description: The Service's namespace here.
                      type: string
                    ports:
                      description: Its TCP ports.
                      items:
                        format: int32
                        type: integer
                      type: array
                    reason:
                      description: AsExpected, or why it cannot be reached.
                      type: string
                  required:
                  - name
                  - namespace
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        title: ClusterBinding
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bindings.core.kbind.io
spec:
  group: core.kbind.io
  names:
    categories:
    - kbind
    kind: Binding
    plural: bindings
    singular: binding
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.connectionRef.name
      name: Connection
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Syncs the objects of some of a provider's APIs, in the Binding's own namespace.
        properties:
          spec:
            description: Which APIs to sync, through which Connection.
            properties:
              acceptedSchemas:
                description: |-
                  The crdHash of each schema whose breaking changes are accepted, under updatePolicy
                  Compatible.
                items:
                  type: string
                type: array
              apis:
                description: The APIs to sync. Removing one stops its sync and deletes nothing.
                items:
                  description: Names an API.
                  properties:
                    name:
                      description: "The name of its CRD: <plural>.<group>."
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                minItems: 1
                type: array
              clientNamespaces:
                description: More namespaces whose pods may connect to those Services, besides each Service's own.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                type: array
              conflictPolicy:
                default: Fail
                description: |-
                  When the provider already has an object of the same name. Fail: leave it and report a
                  conflict. Adopt: take it over, unless it is another consumer's.
                enum:
                - Fail
                - Adopt
                type: string
              connectionRef:
                description: The Connection to the provider.
                properties:
                  name:
                    description: The Connection's name.
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              deletionPolicy:
                default: Delete
                description: |-
                  What deleting this binding does. Delete: its objects are deleted on both sides. Orphan:
                  the sync stops and everything stays.
                enum:
                - Delete
                - Orphan
                type: string
              relatedResources:
                description: Secrets and ConfigMaps to sync beside the objects. Rules add up.
                items:
                  description: A rule that selects Secrets or ConfigMaps to sync beside the bound objects.
                  properties:
                    direction:
                      description: "Which side has the original: FromProvider or FromConsumer."
                      enum:
                      - FromProvider
                      - FromConsumer
                      type: string
                    group:
                      default: ""
                      description: The API group of the resource. Secrets and ConfigMaps are in the group "".
                      type: string
                    resource:
                      description: "What the rule selects: secrets or configmaps."
                      enum:
                      - secrets
                      - configmaps
                      type: string
                    selector:
                      description: Which ones to sync. Without a selector, all in the bound namespaces.
                      nullable: true
                      properties:
                        labelSelector:
                          description: Selects by label.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                description: One requirement on one label.
                                properties:
                                  key:
                                    description: The label.
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    type: string
                                  values:
                                    description: The values, for In and NotIn only.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                        names:
                          description: Selects by exact name.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: set
                        references:
                          description: Selects what bound objects name, each in its own namespace.
                          items:
                            description: Names a Secret or ConfigMap from the fields of each bound object.
                            properties:
                              api:
                                description: The bound API whose objects are read, as <plural>.<group>.
                                minLength: 1
                                type: string
                              name:
                                description: A kubectl JSONPath template, such as {.spec.secretName} or {.metadata.name}-app.
                                maxLength: 1024
                                minLength: 1
                                type: string
                            required:
                            - api
                            - name
                            type: object
                          maxItems: 32
                          type: array
                      type: object
                    types:
                      description: |-
                        The types, besides kubernetes.io/tls, that a Secret with no owner may have where a reference
                        lets the tenant choose its whole name. Only the rules of an Export or a Grant use this.
                      items:
                        type: string
                      maxItems: 16
                      type: array
                  required:
                  - direction
                  - resource
                  type: object
                type: array
              services:
                description: The provider's Services that appear beside the objects. This needs the tunnel agent.
                items:
                  description: Names the Services of each object of an API, which the tunnel carries to the consumer.
                  properties:
                    api:
                      description: One of the listed APIs, by CRD name.
                      minLength: 1
                      type: string
                    name:
                      description: |-
                        A kubectl JSONPath template that gives the Service's name for an object, such as
                        {.metadata.name}-rw.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    rewriteHosts:
                      description: Puts the Service's bare name in place of its full names, in delivered Secrets and ConfigMaps.
                      type: boolean
                  required:
                  - api
                  - name
                  type: object
                maxItems: 16
                type: array
              suspend:
                description: Stop all writes for this binding, on both sides.
                type: boolean
            required:
            - apis
            - connectionRef
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the sync is going.
            properties:
              boundAPIs:
                description: The state of each API.
                items:
                  description: The state of one API of a binding.
                  properties:
                    conflictCount:
                      description: Objects that are not synced because the provider's object is someone else's.
                      format: int32
                      type: integer
                    crdHash:
                      description: The hash of the schema installed here.
                      nullable: true
                      type: string
                    deleted:
                      description: The first fifty of those.
                      items:
                        description: An object whose deletion can still be undone.
                        properties:
                          name:
                            description: The <namespace>/<name> that it had here.
                            type: string
                          until:
                            description: |-
                              When its copy goes, by this cluster's clock and the service's present retention. It is absent
                              if the service no longer has one.
                            format: date-time
                            nullable: true
                            type: string
                        required:
                        - name
                        type: object
                      type: array
                    deletedCount:
                      description: Deleted objects whose copy the provider keeps for a while.
                      format: int32
                      type: integer
                    failedCount:
                      description: Objects that the provider refused.
                      format: int32
                      type: integer
                    heldSchema:
                      description: The provider's schema, while updatePolicy Compatible holds it back.
                      nullable: true
                      properties:
                        changes:
                          description: The first fifty breaking changes.
                          items:
                            type: string
                          type: array
                        hash:
                          description: The value to add to acceptedSchemas.
                          type: string
                      required:
                      - changes
                      - hash
                      type: object
                    message:
                      description: The cause and the next step.
                      nullable: true
                      type: string
                    name:
                      description: "The API: <plural>.<group>."
                      type: string
                    problems:
                      description: The first ten objects that are in conflict or refused.
                      items:
                        description: Why one object is not synced.
                        properties:
                          message:
                            description: The cause and the next step.
                            type: string
                          name:
                            description: The object's name.
                            type: string
                          namespace:
                            description: The object's namespace, if it has one.
                            nullable: true
                            type: string
                          reason:
                            description: The cause in one word.
                            type: string
                        required:
                        - message
                        - name
                        - reason
                        type: object
                      type: array
                    reason:
                      description: AsExpected, or why this API or some of its objects are not synced.
                      nullable: true
                      type: string
                    recovery:
                      description: "While another cluster holds the consumer ID: how its copies compare with the objects here."
                      nullable: true
                      properties:
                        differing:
                          description: Copies that the object here would overwrite with other content.
                          format: int32
                          type: integer
                        matching:
                          description: Copies with the same content as the object here.
                          format: int32
                          type: integer
                        missing:
                          description: Copies with no object here.
                          format: int32
                          type: integer
                      required:
                      - differing
                      - matching
                      - missing
                      type: object
                    stranded:
                      description: The first fifty stranded copies, each as the <namespace>/<name> that its object had here.
                      items:
                        type: string
                      type: array
                    strandedCount:
                      description: |-
                        Copies at the provider whose object here is gone. They are kept until the annotation
                        core.kbind.io/stranded settles them.
                      format: int32
                      type: integer
                    syncedCount:
                      description: Objects whose copy at the provider is current.
                      format: int32
                      type: integer
                  required:
                  - name
                  type: object
                type: array
              conditions:
                description: |-
                  Connected, Synced, Conflicts, PermissionDenied and Ready. Deprecated and OutOfDate are present
                  while they are true, and ServicesReachable if there is a rule for Services.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and the next step, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that was judged.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: The cause in one word, for programs and for the troubleshooting page.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect this is.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                default: -1
                description: The generation that this status is about; -1 until the konnector has seen the object.
                format: int64
                type: integer
              services:
                description: The first fifty Services, beginning with those that cannot be reached.
                items:
                  description: Whether one Service can be reached.
                  properties:
                    message:
                      description: The cause and the next step.
                      nullable: true
                      type: string
                    name:
                      description: The Service's name.
                      type: string
                    namespace:
                      description: The Service's namespace here.
                      type: string
                    ports:
                      description: Its TCP ports.
                      items:
                        format: int32
                        type: integer
                      type: array
                    reason:
                      description: AsExpected, or why it cannot be reached.
                      type: string
                  required:
                  - name
                  - namespace
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Binding
        type: object
    served: true
    storage: true
    subresources:
      status: {}
