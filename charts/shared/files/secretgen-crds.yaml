# Generated from crates/api by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: passwords.secretgen.k14s.io
spec:
  group: secretgen.k14s.io
  names:
    categories:
    - kbind
    kind: Password
    plural: passwords
    singular: password
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A random password, made once and kept in the Secret of the same name.
        properties:
          spec:
            description: What the password is made of.
            properties:
              digits:
                default: 0
                description: The fewest digits.
                format: int64
                type: integer
              length:
                default: 40
                description: How many characters it has, at most 4096.
                format: int64
                type: integer
              lowercaseLetters:
                default: 0
                description: The fewest small letters.
                format: int64
                type: integer
              secretTemplate:
                description: Another shape for the Secret. Its variable is $(value).
                nullable: true
                properties:
                  metadata:
                    description: What is added to the Secret's metadata.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for the Secret.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels for the Secret.
                        type: object
                    type: object
                  stringData:
                    additionalProperties:
                      type: string
                    description: The Secret's keys, each with its plain text, in which $(…) is expanded.
                    type: object
                  type:
                    description: The Secret's type.
                    type: string
                type: object
              symbolCharSet:
                default: "!@#$%&*;.:"
                description: The characters that count as symbols.
                type: string
              symbols:
                default: 0
                description: Exactly how many characters come from symbolCharSet.
                format: int64
                type: integer
              uppercaseLetters:
                default: 0
                description: The fewest capital letters.
                format: int64
                type: integer
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the last pass went.
            properties:
              conditions:
                description: |-
                  One true condition: Reconciling, ReconcileSucceeded or ReconcileFailed. The last has
                  Ready=False beside it.
                items:
                  description: A condition, in Carvel's shorter form.
                  properties:
                    message:
                      description: The cause and the next step, for people.
                      type: string
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                    type:
                      description: Which state this is.
                      type: string
                  type: object
                type: array
              friendlyDescription:
                description: The state in one line, for people.
                type: string
              observedGeneration:
                default: -1
                description: The generation that was worked on.
                format: int64
                type: integer
              observedSecretResourceVersion:
                description: "On a SecretExport or SecretTemplate: the resourceVersion of its Secret."
                nullable: true
                type: string
              secret:
                description: "On a SecretTemplate: the Secret that it built."
                nullable: true
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
            type: object
        title: Password
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: certificates.secretgen.k14s.io
spec:
  group: secretgen.k14s.io
  names:
    categories:
    - kbind
    kind: Certificate
    plural: certificates
    singular: certificate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An X.509 certificate with a new RSA key, kept in the Secret of the same name.
        properties:
          spec:
            description: Who the certificate is for, and who signs it.
            properties:
              alternativeNames:
                description: The DNS names and IP addresses that it is valid for.
                items:
                  type: string
                type: array
              caRef:
                description: The Secret with the certificate and key that sign this one. Required unless isCA.
                nullable: true
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              commonName:
                description: The subject's common name.
                nullable: true
                type: string
              duration:
                description: For how many days it is valid; by default 365.
                format: int64
                nullable: true
                type: integer
              extendedKeyUsage:
                description: "`server_auth`, `client_auth` or both. One that is no CA gets the first by default."
                items:
                  type: string
                type: array
              isCA:
                description: Whether it may sign other certificates. Without caRef it then signs itself.
                nullable: true
                type: boolean
              organization:
                description: The subject's organization; by default secretgen.
                nullable: true
                type: string
              secretTemplate:
                description: Another shape for the Secret. Its variables are $(certificate) and $(privateKey).
                nullable: true
                properties:
                  metadata:
                    description: What is added to the Secret's metadata.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for the Secret.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels for the Secret.
                        type: object
                    type: object
                  stringData:
                    additionalProperties:
                      type: string
                    description: The Secret's keys, each with its plain text, in which $(…) is expanded.
                    type: object
                  type:
                    description: The Secret's type.
                    type: string
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the last pass went.
            properties:
              conditions:
                description: |-
                  One true condition: Reconciling, ReconcileSucceeded or ReconcileFailed. The last has
                  Ready=False beside it.
                items:
                  description: A condition, in Carvel's shorter form.
                  properties:
                    message:
                      description: The cause and the next step, for people.
                      type: string
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                    type:
                      description: Which state this is.
                      type: string
                  type: object
                type: array
              friendlyDescription:
                description: The state in one line, for people.
                type: string
              observedGeneration:
                default: -1
                description: The generation that was worked on.
                format: int64
                type: integer
              observedSecretResourceVersion:
                description: "On a SecretExport or SecretTemplate: the resourceVersion of its Secret."
                nullable: true
                type: string
              secret:
                description: "On a SecretTemplate: the Secret that it built."
                nullable: true
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
            type: object
        title: Certificate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rsakeys.secretgen.k14s.io
spec:
  group: secretgen.k14s.io
  names:
    categories:
    - kbind
    kind: RSAKey
    plural: rsakeys
    singular: rsakey
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An RSA key pair, made once and kept in the Secret of the same name.
        properties:
          spec:
            description: How the key pair is kept.
            properties:
              secretTemplate:
                description: Another shape for the Secret. Its variables are $(publicKey) and $(privateKey).
                nullable: true
                properties:
                  metadata:
                    description: What is added to the Secret's metadata.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for the Secret.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels for the Secret.
                        type: object
                    type: object
                  stringData:
                    additionalProperties:
                      type: string
                    description: The Secret's keys, each with its plain text, in which $(…) is expanded.
                    type: object
                  type:
                    description: The Secret's type.
                    type: string
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the last pass went.
            properties:
              conditions:
                description: |-
                  One true condition: Reconciling, ReconcileSucceeded or ReconcileFailed. The last has
                  Ready=False beside it.
                items:
                  description: A condition, in Carvel's shorter form.
                  properties:
                    message:
                      description: The cause and the next step, for people.
                      type: string
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                    type:
                      description: Which state this is.
                      type: string
                  type: object
                type: array
              friendlyDescription:
                description: The state in one line, for people.
                type: string
              observedGeneration:
                default: -1
                description: The generation that was worked on.
                format: int64
                type: integer
              observedSecretResourceVersion:
                description: "On a SecretExport or SecretTemplate: the resourceVersion of its Secret."
                nullable: true
                type: string
              secret:
                description: "On a SecretTemplate: the Secret that it built."
                nullable: true
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
            type: object
        title: RSAKey
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sshkeys.secretgen.k14s.io
spec:
  group: secretgen.k14s.io
  names:
    categories:
    - kbind
    kind: SSHKey
    plural: sshkeys
    singular: sshkey
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An SSH key pair, made once and kept in the Secret of the same name.
        properties:
          spec:
            description: How the key pair is kept.
            properties:
              secretTemplate:
                description: Another shape for the Secret. Its variables are $(authorizedKey) and $(privateKey).
                nullable: true
                properties:
                  metadata:
                    description: What is added to the Secret's metadata.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for the Secret.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels for the Secret.
                        type: object
                    type: object
                  stringData:
                    additionalProperties:
                      type: string
                    description: The Secret's keys, each with its plain text, in which $(…) is expanded.
                    type: object
                  type:
                    description: The Secret's type.
                    type: string
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the last pass went.
            properties:
              conditions:
                description: |-
                  One true condition: Reconciling, ReconcileSucceeded or ReconcileFailed. The last has
                  Ready=False beside it.
                items:
                  description: A condition, in Carvel's shorter form.
                  properties:
                    message:
                      description: The cause and the next step, for people.
                      type: string
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                    type:
                      description: Which state this is.
                      type: string
                  type: object
                type: array
              friendlyDescription:
                description: The state in one line, for people.
                type: string
              observedGeneration:
                default: -1
                description: The generation that was worked on.
                format: int64
                type: integer
              observedSecretResourceVersion:
                description: "On a SecretExport or SecretTemplate: the resourceVersion of its Secret."
                nullable: true
                type: string
              secret:
                description: "On a SecretTemplate: the Secret that it built."
                nullable: true
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
            type: object
        title: SSHKey
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: secrettemplates.secretgen.carvel.dev
spec:
  group: secretgen.carvel.dev
  names:
    categories:
    - kbind
    kind: SecretTemplate
    plural: secrettemplates
    singular: secrettemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Builds the Secret of the same name from other objects, and keeps it current.
        properties:
          spec:
            description: What is read, and what is made of it.
            properties:
              inputResources:
                description: The objects to read, in order. At most 32.
                items:
                  description: One object that a SecretTemplate reads.
                  properties:
                    name:
                      description: What expressions call it.
                      type: string
                    ref:
                      description: The object, in the SecretTemplate's namespace.
                      properties:
                        apiVersion:
                          description: Its group and version, such as v1 or apps/v1.
                          type: string
                        kind:
                          description: Its kind.
                          type: string
                        name:
                          description: Its name, which may have expressions over earlier inputs.
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      type: object
                  required:
                  - name
                  - ref
                  type: object
                type: array
              serviceAccountName:
                description: The account that reads the inputs. Without one, they can only be Secrets.
                type: string
              template:
                description: The Secret. Each $(…) is a JSONPath over the inputs, such as $(.db.data.password).
                nullable: true
                properties:
                  data:
                    additionalProperties:
                      type: string
                    description: Keys whose text is base64 once it is expanded, as a Secret's own data is.
                    type: object
                  metadata:
                    description: What is added to the Secret's metadata.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for the Secret.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels for the Secret.
                        type: object
                    type: object
                  stringData:
                    additionalProperties:
                      type: string
                    description: The Secret's keys, each with its plain text, in which $(…) is expanded.
                    type: object
                  type:
                    description: The Secret's type.
                    type: string
                type: object
            required:
            - inputResources
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the last pass went.
            properties:
              conditions:
                description: |-
                  One true condition: Reconciling, ReconcileSucceeded or ReconcileFailed. The last has
                  Ready=False beside it.
                items:
                  description: A condition, in Carvel's shorter form.
                  properties:
                    message:
                      description: The cause and the next step, for people.
                      type: string
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                    type:
                      description: Which state this is.
                      type: string
                  type: object
                type: array
              friendlyDescription:
                description: The state in one line, for people.
                type: string
              observedGeneration:
                default: -1
                description: The generation that was worked on.
                format: int64
                type: integer
              observedSecretResourceVersion:
                description: "On a SecretExport or SecretTemplate: the resourceVersion of its Secret."
                nullable: true
                type: string
              secret:
                description: "On a SecretTemplate: the Secret that it built."
                nullable: true
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
            type: object
        required:
        - spec
        title: SecretTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: secretexports.secretgen.carvel.dev
spec:
  group: secretgen.carvel.dev
  names:
    categories:
    - kbind
    kind: SecretExport
    plural: secretexports
    singular: secretexport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Offers the Secret of the same name to other namespaces, where a SecretImport accepts it.
        properties:
          spec:
            description: "The namespaces that may have a copy: all that any of these fields selects."
            properties:
              dangerousToNamespacesSelector:
                description: The namespaces that pass all of these tests. Whoever may edit a Namespace can make it pass.
                items:
                  description: One test of a Namespace.
                  properties:
                    key:
                      description: A JSONPath into the Namespace, such as metadata.labels.team.
                      type: string
                    operator:
                      description: How that field is tested.
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                      type: string
                    value:
                      description: Short for a list of one value.
                      nullable: true
                      type: string
                    values:
                      description: What In and NotIn compare it with.
                      items:
                        type: string
                      type: array
                  required:
                  - key
                  - operator
                  type: object
                type: array
              toNamespace:
                description: One namespace, or * for all that are not excluded from wildcards.
                type: string
              toNamespaces:
                description: Several, in the same way.
                items:
                  type: string
                type: array
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the last pass went.
            properties:
              conditions:
                description: |-
                  One true condition: Reconciling, ReconcileSucceeded or ReconcileFailed. The last has
                  Ready=False beside it.
                items:
                  description: A condition, in Carvel's shorter form.
                  properties:
                    message:
                      description: The cause and the next step, for people.
                      type: string
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                    type:
                      description: Which state this is.
                      type: string
                  type: object
                type: array
              friendlyDescription:
                description: The state in one line, for people.
                type: string
              observedGeneration:
                default: -1
                description: The generation that was worked on.
                format: int64
                type: integer
              observedSecretResourceVersion:
                description: "On a SecretExport or SecretTemplate: the resourceVersion of its Secret."
                nullable: true
                type: string
              secret:
                description: "On a SecretTemplate: the Secret that it built."
                nullable: true
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
            type: object
        required:
        - spec
        title: SecretExport
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: secretimports.secretgen.carvel.dev
spec:
  group: secretgen.carvel.dev
  names:
    categories:
    - kbind
    kind: SecretImport
    plural: secretimports
    singular: secretimport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps a copy of the Secret of the same name that another namespace exports to this one.
        properties:
          spec:
            description: Where the Secret comes from.
            properties:
              fromNamespace:
                description: The namespace with the Secret and its SecretExport.
                type: string
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the last pass went.
            properties:
              conditions:
                description: |-
                  One true condition: Reconciling, ReconcileSucceeded or ReconcileFailed. The last has
                  Ready=False beside it.
                items:
                  description: A condition, in Carvel's shorter form.
                  properties:
                    message:
                      description: The cause and the next step, for people.
                      type: string
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                    type:
                      description: Which state this is.
                      type: string
                  type: object
                type: array
              friendlyDescription:
                description: The state in one line, for people.
                type: string
              observedGeneration:
                default: -1
                description: The generation that was worked on.
                format: int64
                type: integer
              observedSecretResourceVersion:
                description: "On a SecretExport or SecretTemplate: the resourceVersion of its Secret."
                nullable: true
                type: string
              secret:
                description: "On a SecretTemplate: the Secret that it built."
                nullable: true
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
            type: object
        required:
        - spec
        title: SecretImport
        type: object
    served: true
    storage: true
    subresources:
      status: {}
