# Generated from crates/api by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: templates.infrastructure.faros.sh
spec:
  group: infrastructure.faros.sh
  names:
    categories:
    - kbind
    - faros
    kind: Template
    plural: templates
    shortNames:
    - tmpl
    singular: template
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.displayName
      name: Display
      type: string
    - jsonPath: .spec.backend
      name: Backend
      type: string
    - jsonPath: .spec.instanceCRD.kind
      name: Kind
      type: string
    - jsonPath: .status.revision
      name: Revision
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Template offers a service in the catalog without an operator.
        properties:
          spec:
            description: The API that consumers get, and the resources that each of its objects becomes.
            properties:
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
              backend:
                description: kro creates the resources of backendConfig. stub creates nothing and reports Ready.
                maxLength: 64
                pattern: ^[a-z][a-z0-9-]*$
                type: string
              backendConfig:
                description: "For kro: resources, the graph; and status, the fields that each instance reports."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              category:
                description: The section of the catalog. Templates of one category share a Collection.
                maxLength: 64
                nullable: true
                type: string
              connections:
                description: Stored, and not acted on.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              dataPlane:
                description: The verbs that can be called on an instance through the tunnel, and the Service behind each.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              description:
                description: What the service does, in Markdown.
                maxLength: 2048
                nullable: true
                type: string
              development:
                description: "The components that run a developer's working copy in an instance with farosMode: development,\\n    /// and when such an instance ends."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              displayName:
                description: The title in the catalog. Unset means the Template's name.
                maxLength: 128
                nullable: true
                type: string
              export:
                description: The fields of the Export that do not follow from the rest of the Template.
                nullable: true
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
                  approval:
                    default: Automatic
                    description: Under Manual, an admin approves each new Grant and each widening of one.
                    enum:
                    - Automatic
                    - Manual
                    type: string
                  contractRef:
                    description: The Pacto that the catalog shows for the service as a whole.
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
                  defaults:
                    description: Settings for the binding in each bundle, such as the Secrets that reach the consumer.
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
                  docs:
                    description: The URL of the service's own documentation.
                    nullable: true
                    type: string
                  endpoints:
                    description: The Services whose outside address consumers are told.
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
                  isolation:
                    description: How tenants are kept apart. Unset means the issuer's --default-isolation.
                    enum:
                    - Tenant
                    - Shared
                    type: string
                  lifecycle:
                    description: Deprecates or closes the service.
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
                    description: How much each tenant may create.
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
                    description: The pods whose logs tenants may read through the tunnel.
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
                    description: How long the copy of a deleted object keeps running, such as 72h.
                    maxLength: 21
                    type: string
                    x-kubernetes-validations:
                    - message: must be more than 0s, in hours, minutes and seconds, such as 72h
                      rule: self.matches('^([0-9]{1,6}[hms]){1,3}$') && duration(self) > duration('0s')
                  services:
                    description: The Services that tenants reach through the tunnel.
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
                    description: The verbs of dataPlane that tenants may call. Unset means all of them.
                    items:
                      type: string
                    maxItems: 256
                    nullable: true
                    type: array
                type: object
              exposure:
                default: internal
                description: |-
                  Whether instances can be reached from outside. internal forbids an HTTPRoute in the graph,
                  and optional needs includeWhen on it.
                enum:
                - internal
                - optional
                - public
                type: string
              iconURL:
                description: A picture for the catalog card.
                maxLength: 2048
                nullable: true
                type: string
              instanceCRD:
                description: The names of the API to publish.
                properties:
                  group:
                    description: |-
                      infrastructure.faros.sh, or one of the chart's templates.apiGroups. It cannot change once it
                      is published.
                    maxLength: 180
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+$
                    type: string
                  kind:
                    description: The kind. It cannot change once it is published.
                    maxLength: 64
                    pattern: ^[A-Z][A-Za-z0-9]*$
                    type: string
                  resource:
                    description: The plural, in lower case. It cannot change once it is published.
                    maxLength: 64
                    pattern: ^[a-z][a-z0-9]*$
                    type: string
                  version:
                    description: The API version, such as v1alpha1. A new one is served beside the earlier ones.
                    pattern: ^v[0-9]+((alpha|beta)[0-9]+)?$
                    type: string
                required:
                - group
                - kind
                - resource
                - version
                type: object
              lifecycle:
                description: "Stored, and not acted on: deleting an instance always deletes its resources."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              rollout:
                description: |-
                  Automatic moves each instance to a new revision if that loses nothing. Under Manual, existing
                  instances wait for kbind admin rollout.
                enum:
                - Automatic
                - Manual
                type: string
              sampleValues:
                description: A spec that works, shown as the first thing to try.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              schema:
                description: The OpenAPI schema of an instance's spec, as in a CRD.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              version:
                description: The version of this Template, such as 1.2.0. A breaking change to the schema needs a new one.
                maxLength: 64
                pattern: ^\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?$
                type: string
              view:
                description: How the portal shows instances, as in an Export. Its columns are also those of kubectl get.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - backend
            - instanceCRD
            - schema
            - version
            type: object
          status:
            default:
              observedGeneration: -1
            description: What became of the Template.
            properties:
              accepted:
                description: The last definition that was valid, as JSON. Instances follow it while the spec is not.
                nullable: true
                type: string
              backend:
                description: The BackendReady condition, in short.
                nullable: true
                properties:
                  message:
                    description: Why it cannot.
                    type: string
                  name:
                    description: The value of spec.backend.
                    type: string
                  ready:
                    default: false
                    description: Whether the backend can run instances.
                    type: boolean
                type: object
              childKinds:
                description: Every kind that the graph has ever had, so that what leaves it is found and pruned.
                items:
                  description: A kind of object.
                  properties:
                    apiVersion:
                      description: Its group and version.
                      type: string
                    kind:
                      description: Its name.
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                type: array
              conditions:
                description: SchemaValid, BackendReady, FullySupported and Ready. UpToDate is present while it is false.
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
                description: The generation that this status is about.
                format: int64
                type: integer
              revision:
                description: The number of that definition's TemplateRevision.
                format: int32
                nullable: true
                type: integer
              settings:
                description: The provider's settings, as NAME=VALUE, with which kbind template plan evaluates a file.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: Template
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: templaterevisions.infrastructure.faros.sh
spec:
  group: infrastructure.faros.sh
  names:
    categories:
    - kbind
    kind: TemplateRevision
    plural: templaterevisions
    singular: templaterevision
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template
      name: Template
      type: string
    - jsonPath: .spec.revision
      name: Revision
      type: integer
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A TemplateRevision records one accepted change of a Template. kbind-templates writes it.
        properties:
          spec:
            description: One accepted state of a Template. It cannot be edited.
            properties:
              definition:
                description: The part of the Template's spec that bears on instances, as JSON.
                type: string
              revision:
                description: Counts the Template's revisions from 1.
                format: int32
                minimum: 1.0
                type: integer
              template:
                description: The Template's name.
                type: string
              version:
                description: The Template's spec.version.
                type: string
            required:
            - definition
            - revision
            - template
            - version
            type: object
            x-kubernetes-validations:
            - message: a TemplateRevision cannot be changed
              rule: self == oldSelf
        required:
        - spec
        title: TemplateRevision
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: instances.infrastructure.faros.sh
spec:
  group: infrastructure.faros.sh
  names:
    categories:
    - kbind
    - faros
    kind: Instance
    plural: instances
    shortNames:
    - inst
    singular: instance
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template
      name: Template
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.url
      name: URL
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An Instance orders a Template's service on the provider itself, with no binding.
        properties:
          spec:
            description: Which Template to use, and with which values.
            properties:
              template:
                description: The Template's name.
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: spec.template cannot be changed
                  rule: self == oldSelf
              values:
                description: What the Template's schema describes. Values that do not fit show in the Valid condition.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - template
            type: object
          status:
            default:
              observedGeneration: -1
            description: How far the instance has come, and the fields that its Template adds.
            properties:
              conditions:
                description: Valid, ResourcesReady and Ready.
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
              message:
                description: What the instance waits for, or what is wrong.
                type: string
              observedGeneration:
                default: -1
                description: The generation that this status is about.
                format: int64
                type: integer
              phase:
                description: Pending, Ready or Failed, unless the Template reports a phase of its own.
                type: string
              template:
                description: The name of the Template.
                type: string
              templateVersion:
                description: The version of the Template that the instance follows.
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: Instance
        type: object
    served: true
    storage: true
    subresources:
      status: {}
