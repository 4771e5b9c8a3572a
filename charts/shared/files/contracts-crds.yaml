# Generated from crates/api by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pactos.pacto.trianalab.io
spec:
  group: pacto.trianalab.io
  names:
    categories:
    - kbind
    kind: Pacto
    plural: pactos
    singular: pacto
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.contractStatus
      name: Status
      type: string
    - jsonPath: .spec.target.serviceName
      name: Service
      type: string
    - jsonPath: .status.contractVersion
      name: Version
      type: string
    - jsonPath: .status.summary.passed
      name: Passed
      type: integer
    - jsonPath: .status.summary.failed
      name: Failed
      type: integer
    - jsonPath: .status.lastReconciledAt
      name: Last Reconciled
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps checking that a Service and its workload are what their contract says.
        properties:
          spec:
            description: Where the contract is, and what is checked against it.
            properties:
              checkIntervalSeconds:
                default: 300
                description: How often the registry is asked and the endpoints are probed. Other changes are seen at once.
                format: int32
                minimum: 30.0
                type: integer
              contractRef:
                description: The contract. If it has both inline and oci, inline counts.
                properties:
                  inline:
                    description: The text of a pacto.yaml. The files, values and policies that it names are not checked.
                    type: string
                  oci:
                    description: |-
                      A bundle in a registry, with a tag, a digest or neither. With neither, the highest version
                      among its tags is followed.
                    type: string
                  pullSecretRef:
                    description: |-
                      A Secret of this namespace with the registry's credentials: a token, a username and a
                      password, or a .dockerconfigjson.
                    type: string
                type: object
              overrides:
                description: Values that take the place of the contract's own, for this Pacto alone.
                nullable: true
                properties:
                  configurations:
                    description: Values for the contract's configurations.
                    items:
                      description: Values for one configuration.
                      properties:
                        name:
                          description: The name of one of the contract's configurations.
                          minLength: 1
                          type: string
                        values:
                          additionalProperties:
                            type: string
                          description: |-
                            The values by their keys. Where the schema asks for a number or a boolean, the text is read
                            as one.
                          minProperties: 1
                          type: object
                      required:
                      - name
                      - values
                      type: object
                    type: array
                type: object
              target:
                description: What should keep the contract. Without it, the contract is only validated and shown.
                nullable: true
                properties:
                  serviceName:
                    description: The Service whose ports are compared and whose endpoints are probed.
                    type: string
                  workloadRef:
                    description: The workload. By default it is the Deployment with the Service's name.
                    nullable: true
                    properties:
                      kind:
                        default: Deployment
                        description: Its kind.
                        enum:
                        - Deployment
                        - StatefulSet
                        - ReplicaSet
                        - Job
                        - CronJob
                        type: string
                      name:
                        description: Its name.
                        type: string
                    required:
                    - name
                    type: object
                type: object
            required:
            - contractRef
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the contract says, and whether the target keeps it.
            properties:
              conditions:
                description: One for each check that applies.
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
              configurations:
                description: Its configurations.
                items:
                  description: One set of settings. The values themselves are never shown.
                  properties:
                    hasSchema:
                      default: false
                      description: Whether it names a JSON Schema of its own.
                      type: boolean
                    name:
                      description: Its name.
                      type: string
                    overriddenKeys:
                      description: The keys that spec.overrides sets.
                      items:
                        type: string
                      type: array
                    ref:
                      description: The contract whose schema it uses otherwise.
                      type: string
                    secretKeys:
                      description: The keys whose value begins with secret://.
                      items:
                        type: string
                      type: array
                    valueKeys:
                      description: The keys that have a plain value.
                      items:
                        type: string
                      type: array
                  type: object
                type: array
              contract:
                description: What the contract is about.
                nullable: true
                properties:
                  imageRef:
                    description: The image that it declares.
                    type: string
                  owner:
                    description: Who owns it. An owner that is only a string is given as the team.
                    nullable: true
                    properties:
                      contacts:
                        description: How to reach them.
                        items:
                          description: One way to reach an owner.
                          properties:
                            purpose:
                              description: What it is for, such as support.
                              type: string
                            type:
                              description: "The channel: email, url, group, oncall, chat or other."
                              type: string
                            value:
                              description: The address in that channel.
                              type: string
                          type: object
                        type: array
                      dri:
                        description: The directly responsible individual.
                        type: string
                      team:
                        description: The team.
                        type: string
                    type: object
                  ownerDisplay:
                    description: The team, or else the responsible person.
                    type: string
                  resolvedRef:
                    description: The bundle that is in use, with its tag or digest. An inline contract has none.
                    type: string
                  serviceName:
                    description: The name of the service.
                    type: string
                  version:
                    description: Its version.
                    type: string
                type: object
              contractStatus:
                description: The outcome of all checks.
                enum:
                - Compliant
                - Warning
                - NonCompliant
                - Reference
                - Unknown
                type: string
              contractVersion:
                description: The same as contract.version.
                type: string
              currentRevision:
                description: The name of the PactoRevision that is in use.
                type: string
              dependencies:
                description: Its dependencies.
                items:
                  description: Another service that this one uses.
                  properties:
                    compatibility:
                      description: The range of its versions that fit.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    ref:
                      description: Where its contract is.
                      type: string
                    required:
                      default: false
                      description: Whether this service fails without it.
                      type: boolean
                  type: object
                type: array
              endpoints:
                description: What the last probes found.
                nullable: true
                properties:
                  health:
                    description: That of runtime.health.
                    nullable: true
                    properties:
                      error:
                        description: Why the probe failed, if it did.
                        type: string
                      latencyMs:
                        description: How long it took, in milliseconds.
                        format: int64
                        nullable: true
                        type: integer
                      reachable:
                        default: false
                        description: Whether an HTTP answer came.
                        type: boolean
                      statusCode:
                        description: Its status code.
                        format: int32
                        nullable: true
                        type: integer
                      url:
                        description: What was asked for.
                        type: string
                    type: object
                  metrics:
                    description: That of runtime.metrics.
                    nullable: true
                    properties:
                      error:
                        description: Why the probe failed, if it did.
                        type: string
                      latencyMs:
                        description: How long it took, in milliseconds.
                        format: int64
                        nullable: true
                        type: integer
                      reachable:
                        default: false
                        description: Whether an HTTP answer came.
                        type: boolean
                      statusCode:
                        description: Its status code.
                        format: int32
                        nullable: true
                        type: integer
                      url:
                        description: What was asked for.
                        type: string
                    type: object
                type: object
              interfaces:
                description: The contract's interfaces.
                items:
                  description: One way in which a service is used.
                  properties:
                    hasContractFile:
                      default: false
                      description: Whether the bundle has a file that describes it, such as an OpenAPI document.
                      type: boolean
                    name:
                      description: Its name.
                      type: string
                    port:
                      description: Its port.
                      format: int32
                      nullable: true
                      type: integer
                    type:
                      description: http, grpc or event.
                      type: string
                    visibility:
                      description: public or internal.
                      type: string
                  type: object
                type: array
              lastReconciledAt:
                description: When it was last checked. Without a change, this moves once in each interval.
                format: date-time
                nullable: true
                type: string
              metadata:
                additionalProperties:
                  type: string
                description: The contract's metadata. A value that is no string is given as JSON.
                type: object
              observedGeneration:
                default: -1
                description: The generation that this status is about.
                format: int64
                type: integer
              observedRuntime:
                description: How the workload does run.
                nullable: true
                properties:
                  containerImages:
                    description: The images of its containers, in their order.
                    items:
                      type: string
                    type: array
                  deploymentStrategy:
                    description: The strategy of a Deployment.
                    type: string
                  hasEmptyDir:
                    default: false
                    description: Whether it has an emptyDir volume.
                    type: boolean
                  hasPVC:
                    default: false
                    description: Whether it has a PersistentVolumeClaim, or a template of one.
                    type: boolean
                  healthProbeInitialDelaySeconds:
                    description: The delay of the first container's readiness probe, or else of its liveness probe.
                    format: int32
                    nullable: true
                    type: integer
                  podManagementPolicy:
                    description: The podManagementPolicy of a StatefulSet.
                    type: string
                  terminationGracePeriodSeconds:
                    description: How long its pods are given to stop.
                    format: int64
                    nullable: true
                    type: integer
                  workloadKind:
                    description: Its kind.
                    type: string
                type: object
              policies:
                description: Its policies.
                items:
                  description: A JSON Schema that the contract itself must pass.
                  properties:
                    hasSchema:
                      default: false
                      description: Whether it names a file of the bundle. Only those are enforced in the cluster.
                      type: boolean
                    name:
                      description: Its name.
                      type: string
                    ref:
                      description: The contract that holds the policy otherwise.
                      type: string
                    schema:
                      description: The path of that file.
                      type: string
                  type: object
                type: array
              ports:
                description: The contract's ports beside the Service's.
                nullable: true
                properties:
                  expected:
                    description: Those of the contract.
                    items:
                      format: int32
                      type: integer
                    type: array
                  missing:
                    description: Those that only the contract has.
                    items:
                      format: int32
                      type: integer
                    type: array
                  observed:
                    description: Those of the Service.
                    items:
                      format: int32
                      type: integer
                    type: array
                  unexpected:
                    description: Those that only the Service has, which is allowed.
                    items:
                      format: int32
                      type: integer
                    type: array
                type: object
              resolutionPolicy:
                description: How the bundle was chosen. An inline contract has none.
                enum:
                - Latest
                - PinnedTag
                - PinnedDigest
                type: string
              resources:
                description: Whether the target's objects exist.
                nullable: true
                properties:
                  service:
                    description: The Service.
                    nullable: true
                    properties:
                      exists:
                        default: false
                        description: Whether it exists.
                        type: boolean
                      kind:
                        description: Its kind, if it is a workload.
                        type: string
                      name:
                        description: Its name.
                        type: string
                    type: object
                  workload:
                    description: The workload.
                    nullable: true
                    properties:
                      exists:
                        default: false
                        description: Whether it exists.
                        type: boolean
                      kind:
                        description: Its kind, if it is a workload.
                        type: string
                      name:
                        description: Its name.
                        type: string
                    type: object
                type: object
              runtime:
                description: How it says that the service runs.
                nullable: true
                properties:
                  dataCriticality:
                    description: low, medium or high.
                    type: string
                  gracefulShutdownSeconds:
                    description: How long it needs to stop.
                    format: int32
                    nullable: true
                    type: integer
                  healthInitialDelaySeconds:
                    description: How long it needs before its health is first asked for.
                    format: int32
                    nullable: true
                    type: integer
                  healthInterface:
                    description: The interface that answers for its health.
                    type: string
                  healthPath:
                    description: The path there.
                    type: string
                  metricsInterface:
                    description: The interface that serves its metrics.
                    type: string
                  metricsPath:
                    description: The path there.
                    type: string
                  persistenceDurability:
                    description: ephemeral or persistent.
                    type: string
                  persistenceScope:
                    description: local or shared.
                    type: string
                  stateType:
                    description: stateless, stateful or hybrid.
                    type: string
                  upgradeStrategy:
                    description: rolling, recreate or ordered.
                    type: string
                  workload:
                    description: service, job or scheduled.
                    type: string
                type: object
              scaling:
                description: The contract's scaling.
                nullable: true
                properties:
                  max:
                    description: Its upper end.
                    format: int32
                    nullable: true
                    type: integer
                  min:
                    description: The lower end of a range.
                    format: int32
                    nullable: true
                    type: integer
                  replicas:
                    description: An exact number.
                    format: int32
                    nullable: true
                    type: integer
                type: object
              summary:
                description: The conditions, counted.
                nullable: true
                properties:
                  failed:
                    default: 0
                    description: Those that are false.
                    format: int32
                    type: integer
                  passed:
                    default: 0
                    description: Those that are true.
                    format: int32
                    type: integer
                  total:
                    default: 0
                    description: All of them.
                    format: int32
                    type: integer
                type: object
              tagDigests:
                additionalProperties:
                  type: string
                description: The digest that each tag had when it was last seen, by its reference.
                type: object
              validation:
                description: What is wrong with the contract itself.
                nullable: true
                properties:
                  errors:
                    description: What makes it invalid. At most 50 are listed.
                    items:
                      description: One thing that is wrong with a contract.
                      properties:
                        code:
                          description: Its kind, such as INVALID_SEMVER.
                          type: string
                        message:
                          description: What is wrong, for people.
                          type: string
                        path:
                          description: The field or the file that it is about.
                          type: string
                      type: object
                    type: array
                  valid:
                    default: false
                    description: Whether it has no errors.
                    type: boolean
                  warnings:
                    description: What is allowed, and is probably a mistake. At most 50 are listed.
                    items:
                      description: One thing that is wrong with a contract.
                      properties:
                        code:
                          description: Its kind, such as INVALID_SEMVER.
                          type: string
                        message:
                          description: What is wrong, for people.
                          type: string
                        path:
                          description: The field or the file that it is about.
                          type: string
                      type: object
                    type: array
                type: object
            type: object
        required:
        - spec
        title: Pacto
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pactorevisions.pacto.trianalab.io
spec:
  group: pacto.trianalab.io
  names:
    categories:
    - kbind
    kind: PactoRevision
    plural: pactorevisions
    singular: pactorevision
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .spec.pactoRef
      name: Pacto
      type: string
    - jsonPath: .status.resolved
      name: Resolved
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Records one version of a Pacto's contract. It is made by kbind-contracts, and goes with its Pacto.
        properties:
          spec:
            description: Which version this is, and where it was first found.
            properties:
              pactoRef:
                description: The name of its Pacto.
                minLength: 1
                type: string
              serviceName:
                description: The contract's service.name.
                type: string
              source:
                description: Where the contract was first found.
                properties:
                  digest:
                    description: The digest that the bundle had then.
                    type: string
                  inline:
                    description: True if the contract stood in the Pacto itself.
                    nullable: true
                    type: boolean
                  oci:
                    description: The bundle, with its tag or digest.
                    type: string
                type: object
              version:
                description: The contract's service.version.
                minLength: 1
                type: string
            required:
            - pactoRef
            - source
            - version
            type: object
          status:
            default:
              observedGeneration: -1
            description: What was read.
            properties:
              conditions:
                description: Resolved is true once the contract has been read.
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
              contractHash:
                description: The SHA-256 of its pacto.yaml, in hex.
                type: string
              createdAt:
                description: When it was first read.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                default: -1
                description: The generation that this status is about.
                format: int64
                type: integer
              resolved:
                default: false
                description: Whether the contract could be fetched and parsed.
                type: boolean
            type: object
        required:
        - spec
        title: PactoRevision
        type: object
    served: true
    storage: true
    subresources:
      status: {}
