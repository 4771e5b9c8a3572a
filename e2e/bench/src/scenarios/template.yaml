# Five resources, three deep. No pod runs in the benchmark, so each is ready once it exists.
apiVersion: infrastructure.faros.sh/v1alpha1
kind: Template
metadata:
  name: app
spec:
  displayName: App
  description: A container behind a Service.
  version: 1.0.0
  backend: kro
  instanceCRD: {group: infrastructure.faros.sh, version: v1, resource: apps, kind: App}
  schema:
    type: object
    required: [image]
    properties:
      image: {type: string}
      replicas: {type: integer, default: 1}
  backendConfig:
    status:
      host: ${service.metadata.name}
    resources:
      - id: account
        template:
          apiVersion: v1
          kind: ServiceAccount
          metadata: {name: "${schema.metadata.name}"}
      - id: settings
        template:
          apiVersion: v1
          kind: ConfigMap
          metadata: {name: "${schema.metadata.name}"}
          data: {IMAGE: "${schema.spec.image}", PORT: "8080"}
      - id: login
        template:
          apiVersion: v1
          kind: Secret
          metadata: {name: "${schema.metadata.name}"}
          stringData: {USER: "${schema.metadata.name}"}
      - id: deployment
        template:
          apiVersion: apps/v1
          kind: Deployment
          metadata: {name: "${schema.metadata.name}"}
          spec:
            replicas: ${schema.spec.replicas}
            selector:
              matchLabels: {app: "${schema.metadata.name}"}
            template:
              metadata:
                labels: {app: "${schema.metadata.name}"}
              spec:
                serviceAccountName: ${account.metadata.name}
                containers:
                  - name: app
                    image: ${schema.spec.image}
                    ports: [{containerPort: 8080}]
                    envFrom:
                      - configMapRef: {name: "${settings.metadata.name}"}
                      - secretRef: {name: "${login.metadata.name}"}
      - id: service
        template:
          apiVersion: v1
          kind: Service
          metadata: {name: "${deployment.metadata.name}"}
          spec:
            selector: {app: "${schema.metadata.name}"}
            ports: [{port: 80, targetPort: 8080}]
