# A Node.js web app. In production it runs an image, and in development the folder that kbind dev sends.
# The provider's chart needs templates.devImages.node, and the tunnel.
apiVersion: infrastructure.faros.sh/v1alpha1
kind: Template
metadata:
  name: node-app
spec:
  displayName: Node.js app
  description: A web app that you can work on live, before it has an image.
  category: Workloads
  version: 1.0.0
  backend: kro
  instanceCRD: {group: infrastructure.faros.sh, version: v1alpha1, resource: nodeapps, kind: NodeApp}
  schema:
    type: object
    properties:
      image:
        type: string
        description: The image for production. It must listen on port 8080.
    x-kubernetes-validations:
      - rule: self.farosMode == 'development' || has(self.image)
        message: image is required in production
  sampleValues: {farosMode: development}
  export:
    services:
      - {api: nodeapps.infrastructure.faros.sh, name: "{.metadata.name}"}
  development:
    idleTimeoutSeconds: 14400
    maxLifetimeSeconds: 604800
    components:
      app:
        workspacePath: .
        devImage: ${faros.devImage.node}
        startCommand: npm run dev
        imageInput: image
        port: http
        reload:
          rules:
            - paths: [package.json, package-lock.json]
              command: npm install --no-audit --no-fund
  dataPlane:
    runtimeNamespacePath: status.runtimeNamespace
    tokenSecretPath: status.controlSecretRef
    endpoints:
      status: {fromStatus: true}
      preview: {servicePath: status.serviceRef, port: http, methods: [GET, POST], upgrade: true}
    components:
      app:
        exec: {}
        endpoints:
          sync: {servicePath: status.components.app.controlServiceRef, port: control, upstreamPath: /sync, methods: [POST]}
          restart: {servicePath: status.components.app.controlServiceRef, port: control, upstreamPath: /restart, methods: [POST]}
          env: {servicePath: status.components.app.controlServiceRef, port: control, upstreamPath: /env, methods: [POST]}
          log: {servicePath: status.components.app.controlServiceRef, port: control, upstreamPath: /logs}
          process: {servicePath: status.components.app.controlServiceRef, port: control, upstreamPath: /status}
          workspace: {servicePath: status.components.app.controlServiceRef, port: control, upstreamPath: /workspace, methods: [GET, POST]}
  backendConfig:
    resources:
      - id: appDeployment
        readyWhen: ["${appDeployment.status.readyReplicas > 0}"]
        template:
          apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: ${schema.metadata.name}
          spec:
            selector:
              matchLabels: {node-app: "${schema.metadata.name}"}
            template:
              metadata:
                labels: {node-app: "${schema.metadata.name}"}
              spec:
                automountServiceAccountToken: false
                containers:
                  - name: app
                    image: ${schema.spec.image}
                    ports: [{name: http, containerPort: 8080}]
                    resources:
                      requests: {cpu: 50m, memory: 128Mi}
                      limits: {memory: 1Gi}
      - id: service
        template:
          apiVersion: v1
          kind: Service
          metadata:
            name: ${schema.metadata.name}
          spec:
            selector: {node-app: "${schema.metadata.name}"}
            ports: [{name: http, port: 8080}]
    status:
      serviceRef:
        name: ${service.metadata.name}
