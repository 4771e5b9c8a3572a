# The demo's services. operator.rs does the work for each.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: certificates.platform.example.com
  labels: {core.kbind.io/exported: "true"}
spec:
  group: platform.example.com
  scope: Namespaced
  names: {kind: Certificate, plural: certificates}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Secret, type: string, jsonPath: .spec.secretName}
        - {name: Expires, type: string, jsonPath: .status.notAfter}
      schema:
        openAPIV3Schema:
          type: object
          description: A TLS server certificate, signed by the platform's authority.
          required: [spec]
          properties:
            spec:
              type: object
              required: [dnsNames, secretName]
              properties:
                dnsNames:
                  type: array
                  description: The host names that the certificate is valid for.
                  minItems: 1
                  maxItems: 100
                  items: {type: string, maxLength: 253, pattern: '^(\*\.)?[a-z0-9.-]+$'}
                secretName:
                  type: string
                  description: The Secret that gets tls.crt, tls.key and ca.crt.
                days:
                  type: integer
                  description: For how many days the certificate is valid.
                  default: 90
                  minimum: 1
                  maximum: 397
            status:
              type: object
              properties:
                notAfter: {type: string, description: The day on which the certificate expires.}
                conditions:
                  type: array
                  description: Ready is true once the current spec has been fulfilled.
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Export
metadata:
  name: certificates
spec:
  title: TLS certificates
  description: |
    Server certificates for internal host names, signed by the platform's authority.

    The certificate and its key arrive in your namespace as a `kubernetes.io/tls` Secret, ready for
    an Ingress or a pod. Edit the host names and a new one is issued.
  icon:
    url: "data:image/svg+xml,%3Csvg%20xmlns='http://www.w3.org/2000/svg'%20viewBox='0%200%2032%2032'%3E%3Cpath%20fill='seagreen'%20d='M0%200h32v32H0z'/%3E%3Cpath%20fill='none'%20stroke='white'%20stroke-width='1.7'%20stroke-linecap='round'%20stroke-linejoin='round'%20d='M16%207l7%203v5c0%205-3%208-7%2010-4-2-7-5-7-10v-5zM13%2016l2%202%204-4'/%3E%3C/svg%3E"
  apis:
    - name: certificates.platform.example.com
  view:
    columns:
      - {header: Host, path: "spec.dnsNames[0]"}
      - {header: Secret, path: spec.secretName, type: code}
      - {header: Expires, path: status.notAfter}
  defaults:
    relatedResources:
      - resource: secrets
        direction: FromProvider
        selector:
          references:
            - {api: certificates.platform.example.com, name: "{.spec.secretName}"}
  example:
    apiVersion: platform.example.com/v1
    kind: Certificate
    metadata: {name: shop}
    spec:
      dnsNames: [shop.example.com]
      secretName: shop-tls
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: passwords.platform.example.com
  labels: {core.kbind.io/exported: "true"}
spec:
  group: platform.example.com
  scope: Namespaced
  names: {kind: Password, plural: passwords}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Secret, type: string, jsonPath: .spec.secretName}
      schema:
        openAPIV3Schema:
          type: object
          description: A random password, made once and delivered as a Secret.
          required: [spec]
          properties:
            spec:
              type: object
              required: [secretName]
              properties:
                secretName:
                  type: string
                  description: The Secret that gets the key password.
                length:
                  type: integer
                  description: How many letters and digits the password has.
                  default: 32
                  minimum: 12
                  maximum: 256
            status:
              type: object
              properties:
                conditions:
                  type: array
                  description: Ready is true once the current spec has been fulfilled.
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Export
metadata:
  name: passwords
spec:
  title: Passwords
  description: |
    Random passwords that never pass through Git.

    Each arrives as a Secret. Any edit of the spec makes a new one.
  icon:
    url: "data:image/svg+xml,%3Csvg%20xmlns='http://www.w3.org/2000/svg'%20viewBox='0%200%2032%2032'%3E%3Cpath%20fill='royalblue'%20d='M0%200h32v32H0z'/%3E%3Cpath%20fill='none'%20stroke='white'%20stroke-width='1.7'%20stroke-linecap='round'%20stroke-linejoin='round'%20d='M9%2015h14v9H9zM12%2015v-3a4%204%200%200%201%208%200v3M16%2018.5v2'/%3E%3C/svg%3E"
  apis:
    - name: passwords.platform.example.com
  view:
    columns:
      - {header: Secret, path: spec.secretName, type: code}
      - {header: Length, path: spec.length}
  defaults:
    relatedResources:
      - resource: secrets
        direction: FromProvider
        selector:
          references:
            - {api: passwords.platform.example.com, name: "{.spec.secretName}"}
  example:
    apiVersion: platform.example.com/v1
    kind: Password
    metadata: {name: db}
    spec: {secretName: db-password, length: 24}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: signingkeys.platform.example.com
  labels: {core.kbind.io/exported: "true"}
spec:
  group: platform.example.com
  scope: Namespaced
  names: {kind: SigningKey, plural: signingkeys}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Algorithm, type: string, jsonPath: .spec.algorithm}
      schema:
        openAPIV3Schema:
          type: object
          description: A key pair for signing releases or tokens.
          required: [spec]
          properties:
            spec:
              type: object
              required: [secretName]
              properties:
                secretName:
                  type: string
                  description: The Secret that gets private.pem and public.pem.
                algorithm:
                  type: string
                  description: The kind of key.
                  default: Ed25519
                  enum: [Ed25519, P256, P384]
            status:
              type: object
              properties:
                publicKey: {type: string, description: The public half in PEM.}
                conditions:
                  type: array
                  description: Ready is true once the current spec has been fulfilled.
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Export
metadata:
  name: signing-keys
spec:
  title: Signing keys
  description: |
    Key pairs for signing releases and tokens.

    An admin **approves** each team before it can order one.
  icon:
    url: "data:image/svg+xml,%3Csvg%20xmlns='http://www.w3.org/2000/svg'%20viewBox='0%200%2032%2032'%3E%3Cpath%20fill='chocolate'%20d='M0%200h32v32H0z'/%3E%3Cpath%20fill='none'%20stroke='white'%20stroke-width='1.7'%20stroke-linecap='round'%20stroke-linejoin='round'%20d='M16%2020a4%204%200%201%201-8%200%204%204%200%200%201%208%200M15%2017l8-8M21%2011l3%203M18%2014l2%202'/%3E%3C/svg%3E"
  apis:
    - name: signingkeys.platform.example.com
  view:
    columns:
      - {header: Algorithm, path: spec.algorithm, type: badge}
      - {header: Secret, path: spec.secretName, type: code}
  approval: Manual
  defaults:
    relatedResources:
      - resource: secrets
        direction: FromProvider
        selector:
          references:
            - {api: signingkeys.platform.example.com, name: "{.spec.secretName}"}
  example:
    apiVersion: platform.example.com/v1
    kind: SigningKey
    metadata: {name: releases}
    spec: {secretName: release-key, algorithm: Ed25519}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: subnets.platform.example.com
  labels: {core.kbind.io/exported: "true"}
spec:
  group: platform.example.com
  scope: Namespaced
  names: {kind: Subnet, plural: subnets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: CIDR, type: string, jsonPath: .status.cidr}
      schema:
        openAPIV3Schema:
          type: object
          description: An address range that no other team has.
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - {rule: self.prefixLength == oldSelf.prefixLength, message: a subnet cannot be resized}
              properties:
                prefixLength:
                  type: integer
                  description: The size of the range. 24 gives 256 addresses.
                  default: 24
                  minimum: 20
                  maximum: 28
            status:
              type: object
              properties:
                cidr: {type: string, description: The range that was assigned.}
                conditions:
                  type: array
                  description: Ready is true once the current spec has been fulfilled.
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Export
metadata:
  name: subnets
spec:
  title: Subnets
  description: |
    Address ranges that never overlap, across all teams and clusters.

    They come from `10.64.0.0/12`, up to three in each namespace.
  icon:
    url: "data:image/svg+xml,%3Csvg%20xmlns='http://www.w3.org/2000/svg'%20viewBox='0%200%2032%2032'%3E%3Cpath%20fill='rebeccapurple'%20d='M0%200h32v32H0z'/%3E%3Cpath%20fill='none'%20stroke='white'%20stroke-width='1.7'%20stroke-linecap='round'%20stroke-linejoin='round'%20d='M13%208h6v5h-6zM8%2020h6v5H8zM18%2020h6v5h-6zM16%2013v3.5M11%2020v-3.5h10V20'/%3E%3C/svg%3E"
  apis:
    - name: subnets.platform.example.com
  view:
    columns:
      - {header: Range, path: status.cidr, type: code}
  limits: {objectsPerNamespace: 3}
  example:
    apiVersion: platform.example.com/v1
    kind: Subnet
    metadata: {name: office}
    spec: {prefixLength: 24}
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Collection
metadata:
  name: credentials
spec:
  title: Credentials
  description: Made by the platform, delivered as Secrets.
  exports: [{name: certificates}, {name: passwords}, {name: signing-keys}]
---
apiVersion: catalog.kbind.io/v1alpha1
kind: Collection
metadata:
  name: networking
spec:
  title: Networking
  description: Addresses that work across clusters.
  exports: [{name: subnets}]
