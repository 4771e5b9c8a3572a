# Generated from crates/api by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: exports.catalog.kbind.io
spec:
  group: catalog.kbind.io
  names:
    categories:
    - kbind
    kind: Export
    plural: exports
    singular: export
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.title
      name: Title
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.isolation
      name: Isolation
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An Export offers one or more of this cluster's APIs as a service in the catalog.
        properties:
          spec:
            description: The service on offer and the terms on which it is bound.
            properties:
              access:
                description: Who may see and bind the service. Unset means anyone who is logged in.
                nullable: true
                properties:
                  groups:
                    description: Group names, as the identity provider or the cluster reports them.
                    items:
                      type: string
                    type: array
                  subjects:
                    description: Whole subjects, as `kbind whoami` prints them, or a team's subject.
                    items:
                      type: string
                    type: array
                type: object
              agent:
                description: Guidance for agents that use the service through kbind mcp.
                nullable: true
                properties:
                  outputs:
                    description: Where an instance's results are found.
                    items:
                      type: string
                    type: array
                  prerequisites:
                    description: What must be in place before an instance is ordered.
                    items:
                      type: string
                    type: array
                  usage:
                    description: When to choose the service and how to use it, in Markdown.
                    maxLength: 8192
                    nullable: true
                    type: string
                type: object
              apis:
                description: The APIs that a consumer gets. Each CRD needs the label core.kbind.io/exported=true.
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
              approval:
                default: Automatic
                description: Under Manual, an admin approves each new Grant and each widening of one.
                enum:
                - Automatic
                - Manual
                type: string
              contractRef:
                description: The Pacto whose owner, interfaces, dependencies and compliance the catalog shows.
                nullable: true
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    minLength: 1
                    type: string
                  namespace:
                    description: Its namespace.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                - namespace
                type: object
              credentials:
                description: |-
                  Static gives each new Grant a token that does not expire, for consumers that cannot reach the
                  gateway. Unset means ClusterKey wherever that can work.
                enum:
                - Static
                - ClusterKey
                type: string
              defaults:
                description: Settings for the binding in each bundle.
                nullable: true
                properties:
                  conflictPolicy:
                    description: What the binding does about a provider object that already has the name.
                    enum:
                    - Fail
                    - Adopt
                    type: string
                  relatedResources:
                    description: The Secrets and ConfigMaps that travel with the objects.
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
                type: object
              description:
                description: What the service does, in Markdown.
                nullable: true
                type: string
              development:
                description: What kbind dev and the portal need to know of a Template's development mode.
                nullable: true
                properties:
                  build:
                    description: What builds the project's production images. It is only shown.
                    nullable: true
                    properties:
                      workflowPath:
                        description: Its file.
                        type: string
                    required:
                    - workflowPath
                    type: object
                  components:
                    description: The parts of an instance that run the project's files.
                    items:
                      description: One component, and where its files are.
                      properties:
                        imageInput:
                          description: The field of the spec that takes its image in production.
                          nullable: true
                          type: string
                        name:
                          description: The component's name.
                          type: string
                        port:
                          description: The name of the port that it serves.
                          nullable: true
                          type: string
                        workspacePath:
                          description: Its folder in the project, or . for all of it.
                          type: string
                      required:
                      - name
                      - workspacePath
                      type: object
                    type: array
                  idleTimeoutSeconds:
                    description: An instance ends when no verb has been called for this long.
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maxLifetimeSeconds:
                    description: An instance ends this long after it was ordered.
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  scaffold:
                    description: Starter code for a new project.
                    nullable: true
                    properties:
                      ref:
                        description: A branch or a tag. Unset means the default branch.
                        nullable: true
                        type: string
                      repository:
                        description: Its URL.
                        type: string
                    required:
                    - repository
                    type: object
                required:
                - components
                type: object
              docs:
                description: The URL of the service's own documentation.
                nullable: true
                type: string
              endpoints:
                description: The Services whose outside address consumers are told. Needs Tenant isolation.
                items:
                  description: Names the Service behind each object of an API.
                  properties:
                    api:
                      description: One of the listed APIs, by CRD name.
                      minLength: 1
                      type: string
                    service:
                      description: |-
                        A kubectl JSONPath template that gives the Service's name for an object, such as
                        {.metadata.name}-rw.
                      minLength: 1
                      type: string
                  required:
                  - api
                  - service
                  type: object
                type: array
              example:
                description: A whole object of one of the APIs, shown as the first thing to try.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              icon:
                description: A picture for the catalog card.
                nullable: true
                properties:
                  url:
                    description: The image's URL.
                    minLength: 1
                    type: string
                required:
                - url
                type: object
              isolation:
                description: |-
                  Tenant gives each tenant namespaces of its own. Shared keeps names the same on both sides
                  and does not keep tenants apart. Unset means the issuer's --default-isolation.
                enum:
                - Tenant
                - Shared
                type: string
              lifecycle:
                description: Deprecates or closes the service. It holds for every Grant at once.
                nullable: true
                properties:
                  closed:
                    description: A closed service takes no new tenants and no new objects, and serves those that it has.
                    type: boolean
                  deprecation:
                    description: Tells tenants that the service will end. It changes nothing else.
                    nullable: true
                    properties:
                      message:
                        description: Why, and what to use instead.
                        maxLength: 512
                        minLength: 1
                        type: string
                      removalDate:
                        description: The day on which you mean to remove it, such as 2030-06-30. Nothing happens on it by itself.
                        maxLength: 32
                        nullable: true
                        pattern: ^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])(T.*)?$
                        type: string
                    required:
                    - message
                    type: object
                type: object
              limits:
                description: How much each tenant may create. Needs Tenant isolation.
                nullable: true
                properties:
                  namespaces:
                    description: In how many namespaces the tenant may use the service.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  objectsPerNamespace:
                    description: How many objects of each API the tenant may have in one namespace.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              logs:
                description: The pods whose logs tenants may read through the tunnel. Needs the same.
                items:
                  description: Selects the pods of each object of an API, whose logs its tenant may read.
                  properties:
                    api:
                      description: One of the listed APIs, by CRD name.
                      minLength: 1
                      type: string
                    selector:
                      description: |-
                        A kubectl JSONPath template that gives a label selector for an object, such as
                        app={.metadata.name}.
                      maxLength: 1024
                      minLength: 1
                      type: string
                  required:
                  - api
                  - selector
                  type: object
                maxItems: 16
                type: array
              retention:
                description: |-
                  How long the copy of a deleted object keeps running, such as 72h. Until then the tenant can
                  undo the deletion. Needs Tenant isolation. Unset means that a copy goes with its object.
                maxLength: 21
                type: string
                x-kubernetes-validations:
                - message: must be more than 0s, in hours, minutes and seconds, such as 72h
                  rule: self.matches('^([0-9]{1,6}[hms]){1,3}$') && duration(self) > duration('0s')
              services:
                description: |-
                  The Services that tenants reach through the tunnel. Needs Tenant isolation and ClusterKey
                  credentials.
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
              title:
                description: The name that people see in the catalog.
                minLength: 1
                type: string
              verbs:
                description: |-
                  The verbs of a Template's dataPlane that tenants may call through the tunnel, each as VERB or
                  COMPONENT/VERB. Only a Grant with Tenant isolation and ClusterKey credentials can use them.
                items:
                  type: string
                maxItems: 256
                type: array
              view:
                description: |-
                  How the portal shows instances: `columns` of the list, each with a `header`, and `detail`
                  groups, each with a `title` and `fields` that have a `label`. A column or field has a dotted
                  `path` under spec, status or meta, or a `value` with ${path} in it, and a `type`: text, link,
                  badge or code.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - apis
            - title
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the issuer found out about the Export.
            properties:
              conditions:
                description: Ready is true when every API is exported and the isolation can be honoured.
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
              isolation:
                description: The isolation that new Grants get.
                enum:
                - Tenant
                - Shared
                type: string
              observedGeneration:
                default: -1
                description: The metadata.generation that this status is about.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: Export
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: collections.catalog.kbind.io
spec:
  group: catalog.kbind.io
  names:
    categories:
    - kbind
    kind: Collection
    plural: collections
    singular: collection
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.title
      name: Title
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Collection is a section of the catalog. It gives no access to anything.
        properties:
          spec:
            description: The heading and the Exports under it.
            properties:
              description:
                description: A line of text under the heading.
                nullable: true
                type: string
              exports:
                description: The Exports in this section, in the order shown.
                items:
                  description: Names an Export.
                  properties:
                    name:
                      description: The Export's name.
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                minItems: 1
                type: array
              title:
                description: The section's heading.
                minLength: 1
                type: string
            required:
            - exports
            - title
            type: object
        required:
        - spec
        title: Collection
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: schemarevisions.catalog.kbind.io
spec:
  group: catalog.kbind.io
  names:
    categories:
    - kbind
    kind: SchemaRevision
    plural: schemarevisions
    singular: schemarevision
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.api
      name: API
      type: string
    - jsonPath: .spec.revision
      name: Revision
      type: integer
    - jsonPath: .spec.breaking
      name: Breaking
      type: boolean
    - jsonPath: .spec.crdHash
      name: Hash
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A SchemaRevision records one schema that an exported API has had. The issuer writes it.
        properties:
          spec:
            description: The schema and how it differs from the one before. It cannot be edited.
            properties:
              api:
                description: The API, by CRD name.
                minLength: 1
                type: string
              breaking:
                default: false
                description: Whether any change from the revision before can break a consumer.
                type: boolean
              changes:
                description: |-
                  The changes from the revision before, breaking ones first, at most 200. Empty in the first
                  revision, and when only descriptions changed.
                items:
                  description: One difference between two schemas.
                  properties:
                    breaking:
                      default: false
                      description: Whether an object or client that worked before may fail or mean something else.
                      type: boolean
                    description:
                      description: What happened to it.
                      type: string
                    path:
                      description: The field that changed, such as .spec.users[].name; empty for a whole version.
                      type: string
                    version:
                      description: The API version that changed; empty for a change to the whole API.
                      type: string
                  required:
                  - description
                  type: object
                type: array
              crdHash:
                description: The hash by which bindings and Leases name this schema.
                type: string
              definition:
                description: The schema as JSON, without descriptions, for comparing with the next revision.
                type: string
              revision:
                description: Counts this API's schemas from 1.
                format: int32
                minimum: 1.0
                type: integer
            required:
            - api
            - crdHash
            - revision
            type: object
            x-kubernetes-validations:
            - message: a SchemaRevision cannot be changed
              rule: self == oldSelf
        required:
        - spec
        title: SchemaRevision
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: grants.iam.kbind.io
spec:
  group: iam.kbind.io
  names:
    categories:
    - kbind
    kind: Grant
    plural: grants
    singular: grant
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.identity.subject
      name: Subject
      type: string
    - jsonPath: .spec.exportName
      name: Export
      type: string
    - jsonPath: .status.namespace
      name: Namespace
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.owner.subject
      name: Owner
      type: string
    - jsonPath: .spec.consumerID
      name: Consumer
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Grant gives one tenant credentials for one Export. Deleting it revokes them.
        properties:
          spec:
            description: Who gets the credentials, and what they open.
            properties:
              apis:
                description: The APIs that the credentials may write, as far as their CRDs are exported.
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
                type: array
              approved:
                description: While false, the Grant gives no rights. Unset means true.
                nullable: true
                type: boolean
              clusters:
                description: The clusters that may use a ClusterKey Grant. Removing one ends its access.
                items:
                  description: A cluster that may use the Grant.
                  properties:
                    addedBy:
                      description: The subject who approved it, or who fetched the bundle that enrolled it.
                      nullable: true
                      type: string
                    publicKey:
                      description: Its public key, as `kbind cluster-key` prints it.
                      pattern: ^ed25519:[A-Za-z0-9_-]{43}$
                      type: string
                  required:
                  - publicKey
                  type: object
                maxItems: 64
                type: array
              conflictPolicy:
                description: The conflict policy of the bundle's binding.
                enum:
                - Fail
                - Adopt
                type: string
              consumerID:
                description: Names one of the subject's clusters, which makes it a tenant of its own. Immutable.
                maxLength: 63
                nullable: true
                pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                type: string
              credentials:
                description: |-
                  Static is one token that does not expire, and is what unset means. Under ClusterKey, each of
                  the clusters gets expiring tokens from the gateway. A Shared Grant is always Static.
                enum:
                - Static
                - ClusterKey
                type: string
              endpoints:
                description: The Services whose outside address the tenant is told.
                items:
                  description: Names the Service behind each object of an API.
                  properties:
                    api:
                      description: One of the listed APIs, by CRD name.
                      minLength: 1
                      type: string
                    service:
                      description: |-
                        A kubectl JSONPath template that gives the Service's name for an object, such as
                        {.metadata.name}-rw.
                      minLength: 1
                      type: string
                  required:
                  - api
                  - service
                  type: object
                type: array
              exportName:
                description: The Export that the Grant was issued for.
                minLength: 1
                type: string
              follow:
                description: |-
                  Has the issuer keep the terms as the Export has them. Leave out apis, conflictPolicy,
                  relatedResources, limits, endpoints, services, logs, verbs and retention then.
                type: boolean
              identity:
                description: |-
                  The person, machine or team that the tenant is named after. It holds the credentials, unless
                  there is an owner.
                properties:
                  displayName:
                    description: A name to show in place of the subject.
                    nullable: true
                    type: string
                  groups:
                    description: The groups of whoever last bound. They give no rights, and only decide AccessWithdrawn.
                    items:
                      type: string
                    type: array
                  subject:
                    description: |-
                      `<issuer URL>#<user>` or `kubernetes#<user>`; for a team, `group:<issuer URL>#<group>` or
                      `group:kubernetes#<group>`.
                    minLength: 1
                    type: string
                required:
                - subject
                type: object
              isolation:
                description: |-
                  Tenant or Shared. Unset means the Export's, or else the issuer's default. It never changes
                  once credentials are issued.
                enum:
                - Tenant
                - Shared
                type: string
              limits:
                description: How much the tenant may create.
                nullable: true
                properties:
                  namespaces:
                    description: In how many namespaces the tenant may use the service.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  objectsPerNamespace:
                    description: How many objects of each API the tenant may have in one namespace.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              logs:
                description: The pods whose logs the tenant may read.
                items:
                  description: Selects the pods of each object of an API, whose logs its tenant may read.
                  properties:
                    api:
                      description: One of the listed APIs, by CRD name.
                      minLength: 1
                      type: string
                    selector:
                      description: |-
                        A kubectl JSONPath template that gives a label selector for an object, such as
                        app={.metadata.name}.
                      maxLength: 1024
                      minLength: 1
                      type: string
                  required:
                  - api
                  - selector
                  type: object
                maxItems: 16
                type: array
              owner:
                description: Who holds the credentials since a transfer.
                nullable: true
                properties:
                  displayName:
                    description: A name to show in place of the subject.
                    nullable: true
                    type: string
                  groups:
                    description: The groups of whoever last bound. They give no rights, and only decide AccessWithdrawn.
                    items:
                      type: string
                    type: array
                  subject:
                    description: |-
                      `<issuer URL>#<user>` or `kubernetes#<user>`; for a team, `group:<issuer URL>#<group>` or
                      `group:kubernetes#<group>`.
                    minLength: 1
                    type: string
                required:
                - subject
                type: object
              relatedResources:
                description: |-
                  The Secrets and ConfigMaps that the bundle's binding syncs. Under Tenant isolation the
                  credentials reach only what a rule selects. Under Shared, a rule opens its whole resource.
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
              requested:
                description: Wider terms that wait for an admin. They give no rights; approving moves them into the spec.
                nullable: true
                properties:
                  apis:
                    description: The APIs asked for.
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
                  conflictPolicy:
                    description: The conflict policy asked for.
                    enum:
                    - Fail
                    - Adopt
                    type: string
                  endpoints:
                    description: The endpoints asked for.
                    items:
                      description: Names the Service behind each object of an API.
                      properties:
                        api:
                          description: One of the listed APIs, by CRD name.
                          minLength: 1
                          type: string
                        service:
                          description: |-
                            A kubectl JSONPath template that gives the Service's name for an object, such as
                            {.metadata.name}-rw.
                          minLength: 1
                          type: string
                      required:
                      - api
                      - service
                      type: object
                    type: array
                  limits:
                    description: The limits asked for.
                    nullable: true
                    properties:
                      namespaces:
                        description: In how many namespaces the tenant may use the service.
                        format: int32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      objectsPerNamespace:
                        description: How many objects of each API the tenant may have in one namespace.
                        format: int32
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                  logs:
                    description: The logs asked for.
                    items:
                      description: Selects the pods of each object of an API, whose logs its tenant may read.
                      properties:
                        api:
                          description: One of the listed APIs, by CRD name.
                          minLength: 1
                          type: string
                        selector:
                          description: |-
                            A kubectl JSONPath template that gives a label selector for an object, such as
                            app={.metadata.name}.
                          maxLength: 1024
                          minLength: 1
                          type: string
                      required:
                      - api
                      - selector
                      type: object
                    maxItems: 16
                    type: array
                  relatedResources:
                    description: The Secret and ConfigMap rules asked for.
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
                  retention:
                    description: The retention asked for.
                    maxLength: 21
                    type: string
                    x-kubernetes-validations:
                    - message: must be more than 0s, in hours, minutes and seconds, such as 72h
                      rule: self.matches('^([0-9]{1,6}[hms]){1,3}$') && duration(self) > duration('0s')
                  services:
                    description: The Services asked for.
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
                  verbs:
                    description: The verbs asked for.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                required:
                - apis
                type: object
              retention:
                description: How long the copy of a deleted object keeps running. With it, the credentials cannot delete.
                maxLength: 21
                type: string
                x-kubernetes-validations:
                - message: must be more than 0s, in hours, minutes and seconds, such as 72h
                  rule: self.matches('^([0-9]{1,6}[hms]){1,3}$') && duration(self) > duration('0s')
              rotation:
                description: Asks for a new token.
                nullable: true
                properties:
                  count:
                    description: Raise it to get a new token. Lowering or removing it does nothing.
                    format: int32
                    minimum: 0.0
                    type: integer
                  gracePeriodSeconds:
                    default: 0
                    description: How long earlier tokens stay after the new one is issued.
                    format: int32
                    minimum: 0.0
                    type: integer
                required:
                - count
                type: object
              services:
                description: The Services that the tenant reaches through the tunnel.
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
              verbs:
                description: The verbs that the tenant may call on its instances.
                items:
                  type: string
                maxItems: 256
                type: array
            required:
            - exportName
            - identity
            type: object
            x-kubernetes-validations:
            - message: identity.subject cannot be changed; write a new Grant
              rule: self.identity.subject == oldSelf.identity.subject
            - message: consumerID cannot be changed; write a new Grant
              rule: has(self.consumerID) == has(oldSelf.consumerID) && (!has(self.consumerID) || self.consumerID == oldSelf.consumerID)
            - message: isolation cannot be changed; revoke the Grant and bind again
              rule: "!has(oldSelf.isolation) || (has(self.isolation) && self.isolation == oldSelf.isolation)"
            - message: credentials cannot go back from ClusterKey; revoke the Grant and bind again
              rule: "!has(oldSelf.credentials) || oldSelf.credentials != 'ClusterKey' || (has(self.credentials) && self.credentials == 'ClusterKey')"
            - message: owner cannot be removed; to give the tenant back, set it to the identity
              rule: "!has(oldSelf.owner) || has(self.owner)"
            - message: "list apis, or set follow: true to take them from the Export"
              rule: (has(self.follow) && self.follow) || (has(self.apis) && size(self.apis) > 0)
          status:
            default:
              observedGeneration: -1
            description: What the issuer has provisioned.
            properties:
              conditions:
                description: Ready, Stale, OutOfDate, AccessWithdrawn and KonnectorOutdated.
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
              inheritedTerms:
                description: |-
                  Set on a Grant that Go kbind provisioned: a hash of its APIs and related resources. Its
                  roles stay as they were until one of those changes.
                nullable: true
                type: string
              isolation:
                description: The isolation that the credentials were issued under.
                enum:
                - Tenant
                - Shared
                type: string
              namespace:
                description: The tenant's home namespace, which holds its accounts, tokens, Leases and claims.
                nullable: true
                type: string
              observedGeneration:
                default: -1
                description: The metadata.generation that this status is about.
                format: int64
                type: integer
              previousTokenExpiry:
                description: When the last of the earlier tokens is deleted. Unset when there is none.
                format: date-time
                nullable: true
                type: string
              rotationCount:
                description: The spec.rotation.count that the current token answers.
                format: int32
                nullable: true
                type: integer
              scope:
                description: |-
                  How far a Shared Grant reaches: Cluster, or Namespace for the home namespace alone. Fixed at
                  issuance.
                enum:
                - Cluster
                - Namespace
                type: string
              serviceAccount:
                description: The ServiceAccount, in the home namespace.
                nullable: true
                type: string
              tokenReplacedAt:
                description: |-
                  When the token last died without a rotation: the cluster's signing key changed, or the Grant
                  was restored from a backup. A bundle from before then may no longer work.
                format: date-time
                nullable: true
                type: string
              tokenSecret:
                description: The Secret with the current token, in the home namespace. A ClusterKey Grant has none.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Grant
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: namespaceclaims.iam.kbind.io
spec:
  group: iam.kbind.io
  names:
    categories:
    - kbind
    kind: NamespaceClaim
    plural: namespaceclaims
    singular: namespaceclaim
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.consumerID
      name: Consumer
      type: string
    - jsonPath: .spec.namespace
      name: For
      type: string
    - jsonPath: .status.namespace
      name: Assigned
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A NamespaceClaim, filed by a konnector in its tenant's home namespace, asks for a provider namespace.
        properties:
          spec:
            description: The consumer namespace that needs a counterpart. It cannot be edited.
            properties:
              consumerID:
                description: The consumer cluster, as its Connection names it.
                maxLength: 63
                pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                type: string
              namespace:
                description: The namespace in the consumer cluster.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
            required:
            - consumerID
            - namespace
            type: object
            x-kubernetes-validations:
            - message: a NamespaceClaim cannot be changed
              rule: self == oldSelf
          status:
            default:
              observedGeneration: -1
            description: The issuer's answer.
            properties:
              conditions:
                description: Ready is true when the namespace, its limits and the tenant's rights are in force.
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
              namespace:
                description: The provider namespace, set once the tenant can first use it.
                nullable: true
                type: string
              observedGeneration:
                default: -1
                description: The metadata.generation that this status is about.
                format: int64
                type: integer
              related:
                description: The Secrets and ConfigMaps there that the tenant's credentials reach.
                properties:
                  complete:
                    default: false
                    description: Whether the rules select nothing else.
                    type: boolean
                  items:
                    description: What they select.
                    items:
                      description: One Secret or ConfigMap.
                      properties:
                        access:
                          description: |-
                            Read for what the provider has made, Write for what the konnector has sent, Create for a free
                            name that it has asked for, or Withheld.
                          enum:
                          - Withheld
                          - Create
                          - Read
                          - Write
                          type: string
                        message:
                          description: Why it is withheld.
                          nullable: true
                          type: string
                        name:
                          description: Its name.
                          type: string
                        resource:
                          description: "What it is: secrets or configmaps."
                          enum:
                          - secrets
                          - configmaps
                          type: string
                        version:
                          description: Its resourceVersion, under Read and Write.
                          nullable: true
                          type: string
                      required:
                      - access
                      - name
                      - resource
                      type: object
                    type: array
                  message:
                    description: Why the list is not complete, unless it is about to be.
                    nullable: true
                    type: string
                  rules:
                    description: The rules that were evaluated.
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
                type: object
              retention:
                additionalProperties:
                  type: string
                description: By API, how long the copy of a deleted object is kept. Such a copy is marked, not deleted.
                type: object
            type: object
        required:
        - spec
        title: NamespaceClaim
        type: object
    served: true
    storage: true
    subresources:
      status: {}
