# A service that answers on a socket. counter.rs does the work.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: counters.platform.example.com
  labels: {core.kbind.io/exported: "true"}
spec:
  group: platform.example.com
  scope: Namespaced
  names: {kind: Counter, plural: counters}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema:
        openAPIV3Schema:
          type: object
          description: An HTTP server that answers each request with the next number.
          properties:
            spec:
              type: object
              default: {first: 1}
              x-kubernetes-validations:
                - {rule: self.first == oldSelf.first, message: a counter cannot start again}
              properties:
                first: {type: integer, default: 1, minimum: 0, description: The first number.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Export
metadata:
  name: counters
spec:
  title: Counters
  description: |
    Numbers that are never given twice, over HTTP.

    Each counter is a Service of its name on port 8080, which you reach through the tunnel.
  apis:
    - name: counters.platform.example.com
  services:
    - {api: counters.platform.example.com, name: "{.metadata.name}"}
  example:
    apiVersion: platform.example.com/v1
    kind: Counter
    metadata: {name: invoices}
    spec: {first: 1000}
