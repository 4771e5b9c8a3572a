# A service with a contract in the catalog, whose instances are each checked against one of their own.
# It needs templates.enabled and contracts.enabled.
apiVersion: pacto.trianalab.io/v1alpha1
kind: Pacto
metadata: {name: worker, namespace: default}
spec:
  contractRef:
    inline: |
      pactoVersion: "1.0"
      service:
        name: worker
        version: 1.0.0
        owner:
          team: platform
          contacts:
            - {type: chat, value: "#platform-help", purpose: support}
      interfaces:
        - {name: admin, type: http, port: 8080}
      dependencies:
        - {name: queue, ref: "oci://registry.example.com/contracts/queue", compatibility: ^3.0.0, required: true}
---
apiVersion: infrastructure.faros.sh/v1alpha1
kind: Template
metadata:
  name: worker
spec:
  displayName: Worker
  description: Runs a queue worker, and tells you when it departs from the platform's standard.
  version: 1.0.0
  backend: kro
  instanceCRD: {group: infrastructure.faros.sh, version: v1alpha1, resource: workers, kind: Worker}
  schema:
    type: object
    properties:
      image: {type: string, default: "registry.example.com/worker:1", description: The worker's image.}
      replicas: {type: integer, default: 1, minimum: 0, maximum: 5, description: How many run.}
  view:
    columns:
      - {header: Contract, path: status.compliance, type: badge}
  export:
    contractRef: {namespace: default, name: worker}
  backendConfig:
    resources:
      - id: app
        template:
          apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: ${schema.metadata.name}
          spec:
            replicas: ${schema.spec.replicas}
            selector:
              matchLabels: {worker: "${schema.metadata.name}"}
            template:
              metadata:
                labels: {worker: "${schema.metadata.name}"}
              spec:
                containers:
                  - {name: main, image: "${schema.spec.image}"}
      - id: contract
        template:
          apiVersion: pacto.trianalab.io/v1alpha1
          kind: Pacto
          metadata:
            name: ${schema.metadata.name}
          spec:
            target:
              workloadRef: {name: "${schema.metadata.name}"}
            contractRef:
              inline: |
                pactoVersion: "1.0"
                service:
                  name: worker
                  version: 1.0.0
                  image: {ref: registry.example.com/worker}
                runtime:
                  workload: service
                  state:
                    type: stateless
                    persistence: {scope: local, durability: ephemeral}
                    dataCriticality: low
    status:
      compliance: ${contract.status.contractStatus}
