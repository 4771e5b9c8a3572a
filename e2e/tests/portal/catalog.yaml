apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: databases.portal.example.com
  labels: {core.kbind.io/exported: "true"}
spec:
  group: portal.example.com
  scope: Namespaced
  names: {kind: Database, plural: databases}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              description: The database that you want.
              required: [version, storageGiB]
              properties:
                version: {type: string, enum: ["16", "17"], description: The major version of PostgreSQL.}
                storageGiB: {type: integer, minimum: 1, maximum: 4096, description: The size of each disk. It can only grow.}
                replicas: {type: integer, default: 1, description: How many servers hold the data.}
                parameters:
                  type: object
                  description: Settings for postgresql.conf.
                  additionalProperties: {type: string}
                backup:
                  type: object
                  description: Copies to object storage.
                  properties:
                    encrypted: {type: boolean}
                users:
                  type: array
                  description: Roles to create beside the owner.
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, pattern: "^[a-z_]+$"}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: buckets.portal.example.com
  labels: {core.kbind.io/exported: "true"}
spec:
  group: portal.example.com
  scope: Namespaced
  names: {kind: Bucket, plural: buckets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.portal.example.com
  labels: {core.kbind.io/exported: "true"}
spec:
  group: portal.example.com
  scope: Namespaced
  names: {kind: Queue, plural: queues}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topics.portal.example.com
  labels: {core.kbind.io/exported: "true"}
spec:
  group: portal.example.com
  scope: Namespaced
  names: {kind: Topic, plural: topics}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Export
metadata: {name: postgres}
spec:
  title: PostgreSQL
  description: |
    Managed databases with replicas and nightly backups. The login arrives as a Secret in your namespace.

    ## What you get
    - Failover between replicas
    - A Secret named `<name>-app` with the host, user and password
  docs: https://docs.example.com/postgres
  icon:
    url: data:image/svg+xml;base64,PHN2ZyB4bWxucz0iaHR0cDovL3d3dy53My5vcmcvMjAwMC9zdmciIHZpZXdCb3g9IjAgMCAzMiAzMiI+PHJlY3Qgd2lkdGg9IjMyIiBoZWlnaHQ9IjMyIiBmaWxsPSIjMmY2ZmIzIi8+PGcgZmlsbD0ibm9uZSIgc3Ryb2tlPSIjZmZmIiBzdHJva2Utd2lkdGg9IjEuNiI+PGVsbGlwc2UgY3g9IjE2IiBjeT0iMTAiIHJ4PSI3IiByeT0iMyIvPjxwYXRoIGQ9Ik05IDEwdjEyYzAgNCAxNCA0IDE0IDBWMTBNOSAxNmMwIDQgMTQgNCAxNCAwIi8+PC9nPjwvc3ZnPg==
  apis: [{name: databases.portal.example.com}]
  limits: {namespaces: 20}
  defaults:
    relatedResources:
      - resource: secrets
        direction: FromProvider
        selector:
          references: [{api: databases.portal.example.com, name: "{.metadata.name}-app"}]
  view:
    columns:
      - {header: Version, path: spec.version, type: badge}
      - {header: Storage, value: "${spec.storageGiB} GiB"}
    detail:
      - title: Access
        fields:
          - {label: Host, value: "${status.host}:5432", type: code}
          - {label: Login, value: "${meta.namespace}/${meta.name}-app", type: code}
          - {label: Dashboard, path: status.dashboard, type: link}
  example:
    apiVersion: portal.example.com/v1
    kind: Database
    metadata: {name: example}
    spec: {version: "17", storageGiB: 10}
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Export
metadata: {name: buckets}
spec:
  title: Object storage
  description: Private buckets with an S3 API, versioning and expiry rules.
  apis: [{name: buckets.portal.example.com}]
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Export
metadata: {name: queues}
spec:
  title: Messaging
  description: Durable queues and topics on the shared brokers.
  approval: Manual
  apis: [{name: queues.portal.example.com}, {name: topics.portal.example.com}]
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Collection
metadata: {name: data}
spec:
  title: Data
  description: Run and backed up by the platform team.
  exports: [{name: postgres}, {name: buckets}, {name: queues}]
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Collection
metadata: {name: data-too}
spec:
  title: Data
  exports: [{name: postgres}]
