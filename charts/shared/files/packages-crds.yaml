# Generated from crates/api by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.kappctrl.k14s.io
spec:
  group: kappctrl.k14s.io
  names:
    categories:
    - carvel
    - kbind
    kind: App
    plural: apps
    singular: app
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    - jsonPath: .status.deploy.startedAt
      name: Since-Deploy
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A set of objects that are fetched, templated and kept deployed.
        properties:
          spec:
            description: Where the manifests come from, how they are made, and who deploys them.
            properties:
              canceled:
                description: The same as paused.
                type: boolean
              cluster:
                description: A kubeconfig that deploys, which may lead to another cluster.
                nullable: true
                properties:
                  kubeconfigSecretRef:
                    description: The kubeconfig. It must hold its credentials itself. Its key is value unless one is given.
                    nullable: true
                    properties:
                      key:
                        description: The key.
                        type: string
                      name:
                        description: The Secret's name.
                        type: string
                    type: object
                  namespace:
                    description: The namespace there of the App's record, and of objects that name none.
                    type: string
                type: object
              defaultNamespace:
                description: The namespace of the objects that name none. By default it is the App's.
                type: string
              deploy:
                description: Exactly one entry, which says how the manifests are deployed.
                items:
                  description: How manifests are deployed.
                  properties:
                    kapp:
                      description: Deploys as Carvel's kapp does.
                      nullable: true
                      properties:
                        delete:
                          description: The options for deleting the App.
                          nullable: true
                          properties:
                            rawOptions:
                              description: Each is one flag, such as --apply-ignored=true.
                              items:
                                type: string
                              type: array
                          type: object
                        inspect:
                          description: If it is set, status.inspect lists the App's objects.
                          nullable: true
                          properties:
                            rawOptions:
                              description: Each is one flag, such as --apply-ignored=true.
                              items:
                                type: string
                              type: array
                          type: object
                        intoNs:
                          description: Puts every namespaced object into this namespace.
                          type: string
                        mapNs:
                          description: Entries such as old=new. They must cover every namespace of the manifests.
                          items:
                            type: string
                          type: array
                        rawOptions:
                          description: Flags of kapp deploy, such as --wait-timeout=5m.
                          items:
                            type: string
                          type: array
                      type: object
                  type: object
                type: array
              fetch:
                description: The sources. One becomes the root folder, and several land in 0/, 1/ and so on.
                items:
                  description: One source. It sets exactly one field besides path.
                  properties:
                    git:
                      description: A Git repository.
                      nullable: true
                      properties:
                        depth:
                          description: "It has no effect: only one commit is fetched."
                          format: int64
                          type: integer
                        forceHTTPBasicAuth:
                          description: "It has no effect: a password is always sent with the first request."
                          type: boolean
                        lfsSkipSmudge:
                          description: "It has no effect: files in Git LFS always stay pointers."
                          type: boolean
                        ref:
                          description: A branch such as origin/main, a tag or a commit.
                          type: string
                        refSelection:
                          description: Chooses the highest tag that fits, in place of ref.
                          nullable: true
                          properties:
                            semver:
                              description: By semantic version.
                              nullable: true
                              properties:
                                constraints:
                                  description: Such as 1.2.3, 1.x or >=1.2.0 <2.0.0. A space means and, and || means or.
                                  type: string
                                prereleases:
                                  description: If it is set, prereleases count too.
                                  nullable: true
                                  properties:
                                    identifiers:
                                      description: Only those with one of these words, such as rc. By default all count.
                                      items:
                                        type: string
                                      type: array
                                  type: object
                              type: object
                          type: object
                        secretRef:
                          description: A Secret with username and password, or with ssh-privatekey and ssh-knownhosts.
                          nullable: true
                          properties:
                            name:
                              description: Its name.
                              type: string
                          type: object
                        subPath:
                          description: Takes only this folder.
                          type: string
                        url:
                          description: Its https, http, ssh or git URL.
                          type: string
                      type: object
                    helmChart:
                      description: A Helm chart.
                      nullable: true
                      properties:
                        name:
                          description: The chart's name.
                          type: string
                        repository:
                          description: Where the chart is. It is required.
                          nullable: true
                          properties:
                            secretRef:
                              description: A Secret with username and password.
                              nullable: true
                              properties:
                                name:
                                  description: Its name.
                                  type: string
                              type: object
                            url:
                              description: The https URL that has index.yaml, or an oci:// URL.
                              type: string
                          type: object
                        version:
                          description: A version, or a range such as ^1.2. By default it is the highest release.
                          type: string
                      type: object
                    http:
                      description: A file, or a zip, tar or tar.gz archive.
                      nullable: true
                      properties:
                        secretRef:
                          description: A Secret with username and password.
                          nullable: true
                          properties:
                            name:
                              description: Its name.
                              type: string
                          type: object
                        sha256:
                          description: The checksum that it must have. With one, it is downloaded only once.
                          type: string
                        subPath:
                          description: Takes only this folder of an archive.
                          type: string
                        url:
                          description: Its http or https URL.
                          type: string
                      type: object
                    image:
                      description: The files of a container image.
                      nullable: true
                      properties:
                        secretRef:
                          description: A Secret with .dockerconfigjson, with username and password, or with token.
                          nullable: true
                          properties:
                            name:
                              description: Its name.
                              type: string
                          type: object
                        subPath:
                          description: Takes only this folder.
                          type: string
                        tagSelection:
                          description: Chooses the highest tag that fits, for a reference that has none.
                          nullable: true
                          properties:
                            semver:
                              description: By semantic version.
                              nullable: true
                              properties:
                                constraints:
                                  description: Such as 1.2.3, 1.x or >=1.2.0 <2.0.0. A space means and, and || means or.
                                  type: string
                                prereleases:
                                  description: If it is set, prereleases count too.
                                  nullable: true
                                  properties:
                                    identifiers:
                                      description: Only those with one of these words, such as rc. By default all count.
                                      items:
                                        type: string
                                      type: array
                                  type: object
                              type: object
                          type: object
                        url:
                          description: Its reference, with a tag or a digest.
                          type: string
                      type: object
                    imgpkgBundle:
                      description: A bundle, as imgpkg pushes it.
                      nullable: true
                      properties:
                        image:
                          description: Its reference, with a tag or a digest.
                          type: string
                        secretRef:
                          description: A Secret with .dockerconfigjson, with username and password, or with token.
                          nullable: true
                          properties:
                            name:
                              description: Its name.
                              type: string
                          type: object
                        tagSelection:
                          description: Chooses the highest tag that fits, for a reference that has none.
                          nullable: true
                          properties:
                            semver:
                              description: By semantic version.
                              nullable: true
                              properties:
                                constraints:
                                  description: Such as 1.2.3, 1.x or >=1.2.0 <2.0.0. A space means and, and || means or.
                                  type: string
                                prereleases:
                                  description: If it is set, prereleases count too.
                                  nullable: true
                                  properties:
                                    identifiers:
                                      description: Only those with one of these words, such as rc. By default all count.
                                      items:
                                        type: string
                                      type: array
                                  type: object
                              type: object
                          type: object
                      type: object
                    inline:
                      description: Files from the object itself, from Secrets and from ConfigMaps.
                      nullable: true
                      properties:
                        paths:
                          additionalProperties:
                            type: string
                          description: The text of each file, by its path.
                          type: object
                        pathsFrom:
                          description: Objects whose keys become files.
                          items:
                            description: An object whose keys become files.
                            properties:
                              configMapRef:
                                description: A ConfigMap.
                                nullable: true
                                properties:
                                  directoryPath:
                                    description: The folder of its files.
                                    type: string
                                  name:
                                    description: Its name.
                                    type: string
                                type: object
                              secretRef:
                                description: A Secret.
                                nullable: true
                                properties:
                                  directoryPath:
                                    description: The folder of its files.
                                    type: string
                                  name:
                                    description: Its name.
                                    type: string
                                type: object
                            type: object
                          type: array
                      type: object
                    path:
                      description: The folder that its files land in.
                      type: string
                  type: object
                type: array
              noopDelete:
                description: Deleting the App leaves its objects.
                type: boolean
              paused:
                description: Stops syncing. Deleting the App still deletes its objects.
                type: boolean
              serviceAccountName:
                description: The account of this namespace that deploys. Either it or cluster is required.
                type: string
              syncPeriod:
                description: How often the sources are asked for changes, such as 5m. The default and the least is 30s.
                type: string
              template:
                description: The steps that turn the files into manifests, in order.
                items:
                  description: One step. It sets exactly one field. The path - stands for the output of the step before.
                  properties:
                    cue:
                      description: Runs cue export.
                      nullable: true
                      properties:
                        inputExpression:
                          description: "Where the values are put, such as config:"
                          type: string
                        outputExpression:
                          description: What is exported. By default everything is.
                          type: string
                        paths:
                          description: Its files and folders. By default it takes the package in the root folder.
                          items:
                            type: string
                          type: array
                        valuesFrom:
                          description: Files of values.
                          items:
                            description: A source of values. It sets exactly one field.
                            properties:
                              configMapRef:
                                description: A ConfigMap, which is read in the same way.
                                nullable: true
                                properties:
                                  name:
                                    description: Its name.
                                    type: string
                                type: object
                              downwardAPI:
                                description: Facts about the App and its cluster.
                                nullable: true
                                properties:
                                  items:
                                    description: One for each value.
                                    items:
                                      description: One fact. It sets exactly one field besides name.
                                      properties:
                                        fieldPath:
                                          description: The App's metadata.name, namespace, uid, labels or annotations, or one as in `metadata.labels['team']`.
                                          type: string
                                        kappControllerVersion:
                                          description: The release of kapp-controller whose API is served.
                                          nullable: true
                                          properties:
                                            version:
                                              description: It stands in for the real one.
                                              type: string
                                          type: object
                                        kubernetesAPIs:
                                          description: The cluster's API versions.
                                          nullable: true
                                          properties:
                                            groupVersions:
                                              description: They stand in for the real ones.
                                              items:
                                                type: string
                                              type: array
                                          type: object
                                        kubernetesVersion:
                                          description: The cluster's version.
                                          nullable: true
                                          properties:
                                            version:
                                              description: It stands in for the real one.
                                              type: string
                                          type: object
                                        name:
                                          description: The value's name. Dots make it a nested one.
                                          type: string
                                      type: object
                                    type: array
                                type: object
                              path:
                                description: A fetched file.
                                type: string
                              secretRef:
                                description: A Secret. Each of its keys is one file, in the order of their names.
                                nullable: true
                                properties:
                                  name:
                                    description: Its name.
                                    type: string
                                type: object
                            type: object
                          type: array
                      type: object
                    helmTemplate:
                      description: Runs helm template.
                      nullable: true
                      properties:
                        kubernetesAPIs:
                          description: If it is set, the chart is told these APIs, or else the cluster's.
                          nullable: true
                          properties:
                            groupVersions:
                              description: They stand in for the real ones.
                              items:
                                type: string
                              type: array
                          type: object
                        kubernetesVersion:
                          description: If it is set, the chart is told this version, or else the cluster's.
                          nullable: true
                          properties:
                            version:
                              description: It stands in for the real one.
                              type: string
                          type: object
                        name:
                          description: The release's name. By default it is the App's.
                          type: string
                        namespace:
                          description: The release's namespace. By default it is the App's.
                          type: string
                        path:
                          description: The chart's folder.
                          type: string
                        valuesFrom:
                          description: Files of values. A later one overrides an earlier one.
                          items:
                            description: A source of values. It sets exactly one field.
                            properties:
                              configMapRef:
                                description: A ConfigMap, which is read in the same way.
                                nullable: true
                                properties:
                                  name:
                                    description: Its name.
                                    type: string
                                type: object
                              downwardAPI:
                                description: Facts about the App and its cluster.
                                nullable: true
                                properties:
                                  items:
                                    description: One for each value.
                                    items:
                                      description: One fact. It sets exactly one field besides name.
                                      properties:
                                        fieldPath:
                                          description: The App's metadata.name, namespace, uid, labels or annotations, or one as in `metadata.labels['team']`.
                                          type: string
                                        kappControllerVersion:
                                          description: The release of kapp-controller whose API is served.
                                          nullable: true
                                          properties:
                                            version:
                                              description: It stands in for the real one.
                                              type: string
                                          type: object
                                        kubernetesAPIs:
                                          description: The cluster's API versions.
                                          nullable: true
                                          properties:
                                            groupVersions:
                                              description: They stand in for the real ones.
                                              items:
                                                type: string
                                              type: array
                                          type: object
                                        kubernetesVersion:
                                          description: The cluster's version.
                                          nullable: true
                                          properties:
                                            version:
                                              description: It stands in for the real one.
                                              type: string
                                          type: object
                                        name:
                                          description: The value's name. Dots make it a nested one.
                                          type: string
                                      type: object
                                    type: array
                                type: object
                              path:
                                description: A fetched file.
                                type: string
                              secretRef:
                                description: A Secret. Each of its keys is one file, in the order of their names.
                                nullable: true
                                properties:
                                  name:
                                    description: Its name.
                                    type: string
                                type: object
                            type: object
                          type: array
                      type: object
                    jsonnet:
                      description: It is not supported.
                      nullable: true
                      type: object
                    kbld:
                      description: Pins images to digests.
                      nullable: true
                      properties:
                        paths:
                          description: The manifests, locks and configuration. By default it takes the output of the step before.
                          items:
                            type: string
                          type: array
                      type: object
                    kustomize:
                      description: It is not supported.
                      nullable: true
                      type: object
                    sops:
                      description: Decrypts each *.sops.yml or *.sops.yaml, for the steps that follow.
                      nullable: true
                      properties:
                        age:
                          description: Decrypts with age.
                          nullable: true
                          properties:
                            privateKeysSecretRef:
                              description: A Secret, each of whose keys holds some.
                              nullable: true
                              properties:
                                name:
                                  description: Its name.
                                  type: string
                              type: object
                          type: object
                        paths:
                          description: Looks only in these folders.
                          items:
                            type: string
                          type: array
                        pgp:
                          description: It is not supported.
                          nullable: true
                          properties:
                            privateKeysSecretRef:
                              description: A Secret, each of whose keys holds some.
                              nullable: true
                              properties:
                                name:
                                  description: Its name.
                                  type: string
                              type: object
                          type: object
                      type: object
                    ytt:
                      description: Runs ytt. It also passes plain YAML through.
                      nullable: true
                      properties:
                        fileMarks:
                          description: Each is given to --file-mark.
                          items:
                            type: string
                          type: array
                        ignoreUnknownComments:
                          description: Sets --ignore-unknown-comments.
                          type: boolean
                        inline:
                          description: More files, such as overlays.
                          nullable: true
                          properties:
                            paths:
                              additionalProperties:
                                type: string
                              description: The text of each file, by its path.
                              type: object
                            pathsFrom:
                              description: Objects whose keys become files.
                              items:
                                description: An object whose keys become files.
                                properties:
                                  configMapRef:
                                    description: A ConfigMap.
                                    nullable: true
                                    properties:
                                      directoryPath:
                                        description: The folder of its files.
                                        type: string
                                      name:
                                        description: Its name.
                                        type: string
                                    type: object
                                  secretRef:
                                    description: A Secret.
                                    nullable: true
                                    properties:
                                      directoryPath:
                                        description: The folder of its files.
                                        type: string
                                      name:
                                        description: Its name.
                                        type: string
                                    type: object
                                type: object
                              type: array
                          type: object
                        paths:
                          description: Its files and folders. By default it takes the output of the step before, or else all files.
                          items:
                            type: string
                          type: array
                        strict:
                          description: Sets --strict.
                          type: boolean
                        valuesFrom:
                          description: Files of plain values. A later one overrides an earlier one.
                          items:
                            description: A source of values. It sets exactly one field.
                            properties:
                              configMapRef:
                                description: A ConfigMap, which is read in the same way.
                                nullable: true
                                properties:
                                  name:
                                    description: Its name.
                                    type: string
                                type: object
                              downwardAPI:
                                description: Facts about the App and its cluster.
                                nullable: true
                                properties:
                                  items:
                                    description: One for each value.
                                    items:
                                      description: One fact. It sets exactly one field besides name.
                                      properties:
                                        fieldPath:
                                          description: The App's metadata.name, namespace, uid, labels or annotations, or one as in `metadata.labels['team']`.
                                          type: string
                                        kappControllerVersion:
                                          description: The release of kapp-controller whose API is served.
                                          nullable: true
                                          properties:
                                            version:
                                              description: It stands in for the real one.
                                              type: string
                                          type: object
                                        kubernetesAPIs:
                                          description: The cluster's API versions.
                                          nullable: true
                                          properties:
                                            groupVersions:
                                              description: They stand in for the real ones.
                                              items:
                                                type: string
                                              type: array
                                          type: object
                                        kubernetesVersion:
                                          description: The cluster's version.
                                          nullable: true
                                          properties:
                                            version:
                                              description: It stands in for the real one.
                                              type: string
                                          type: object
                                        name:
                                          description: The value's name. Dots make it a nested one.
                                          type: string
                                      type: object
                                    type: array
                                type: object
                              path:
                                description: A fetched file.
                                type: string
                              secretRef:
                                description: A Secret. Each of its keys is one file, in the order of their names.
                                nullable: true
                                properties:
                                  name:
                                    description: Its name.
                                    type: string
                                type: object
                            type: object
                          type: array
                      type: object
                  type: object
                type: array
            type: object
          status:
            default:
              observedGeneration: -1
            description: The outcome of the last sync.
            properties:
              conditions:
                description: |-
                  One true condition: Reconciling, ReconcileSucceeded, ReconcileFailed, Deleting or
                  DeleteFailed. A failure has Ready=False beside it.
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
              consecutiveReconcileFailures:
                description: How many attempts in a row have failed.
                format: int64
                type: integer
              consecutiveReconcileSuccesses:
                description: How many syncs in a row have changed something and succeeded.
                format: int64
                type: integer
              deploy:
                description: How the deploy went.
                nullable: true
                properties:
                  error:
                    description: That cause in one word.
                    type: string
                  exitCode:
                    description: 0 after a success, and 1 after a failure.
                    format: int64
                    nullable: true
                    type: integer
                  finished:
                    description: Whether it has ended.
                    type: boolean
                  kapp:
                    description: What has been deployed.
                    nullable: true
                    properties:
                      associatedResources:
                        description: How to find the App's objects.
                        properties:
                          groupKinds:
                            description: Their kinds.
                            items:
                              description: A kind, in any version.
                              properties:
                                group:
                                  description: Its API group.
                                  type: string
                                kind:
                                  description: Its name.
                                  type: string
                              required:
                              - group
                              - kind
                              type: object
                            type: array
                          label:
                            description: The label that all of them have, as a selector.
                            type: string
                          namespaces:
                            description: Their namespaces, where (cluster) stands for none.
                            items:
                              type: string
                            type: array
                        type: object
                    type: object
                  startedAt:
                    description: When the run with this outcome began.
                    format: date-time
                    nullable: true
                    type: string
                  stderr:
                    description: Why it failed.
                    type: string
                  stdout:
                    description: What it did.
                    type: string
                  updatedAt:
                    description: When the outcome last changed.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              fetch:
                description: How the fetch went.
                nullable: true
                properties:
                  error:
                    description: That cause in one word.
                    type: string
                  exitCode:
                    description: 0 after a success, and 1 after a failure.
                    format: int64
                    nullable: true
                    type: integer
                  startedAt:
                    description: When the run with this outcome began.
                    format: date-time
                    nullable: true
                    type: string
                  stderr:
                    description: Why it failed.
                    type: string
                  stdout:
                    description: What it did.
                    type: string
                  updatedAt:
                    description: When the outcome last changed.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              friendlyDescription:
                description: The state in one line, for people.
                type: string
              inspect:
                description: The App's objects, if its spec asks for them.
                nullable: true
                properties:
                  error:
                    description: That cause in one word.
                    type: string
                  exitCode:
                    description: 0 after a success, and 1 after a failure.
                    format: int64
                    nullable: true
                    type: integer
                  startedAt:
                    description: When the run with this outcome began.
                    format: date-time
                    nullable: true
                    type: string
                  stderr:
                    description: Why it failed.
                    type: string
                  stdout:
                    description: What it did.
                    type: string
                  updatedAt:
                    description: When the outcome last changed.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              kept:
                description: The objects that have left the manifests and are kept, since they may hold data.
                items:
                  type: string
                type: array
              observedGeneration:
                default: -1
                description: The generation that was worked on.
                format: int64
                type: integer
              template:
                description: How the templates went.
                nullable: true
                properties:
                  error:
                    description: That cause in one word.
                    type: string
                  exitCode:
                    description: 0 after a success, and 1 after a failure.
                    format: int64
                    nullable: true
                    type: integer
                  startedAt:
                    description: When the run with this outcome began.
                    format: date-time
                    nullable: true
                    type: string
                  stderr:
                    description: Why it failed.
                    type: string
                  stdout:
                    description: What it did.
                    type: string
                  updatedAt:
                    description: When the outcome last changed.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              usefulErrorMessage:
                description: The whole cause of a failure.
                type: string
            type: object
        required:
        - spec
        title: App
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: packageinstalls.packaging.carvel.dev
spec:
  group: packaging.carvel.dev
  names:
    categories:
    - carvel
    - kbind
    kind: PackageInstall
    plural: packageinstalls
    shortNames:
    - pkgi
    singular: packageinstall
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.packageRef.refName
      name: Package name
      type: string
    - jsonPath: .status.version
      name: Package version
      type: string
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps the highest fitting version of a Package installed, through an App of the same name.
        properties:
          spec:
            description: Which Package is installed, with which values, and by whom.
            properties:
              canceled:
                description: The same as paused.
                type: boolean
              cluster:
                description: A kubeconfig that deploys, which may lead to another cluster.
                nullable: true
                properties:
                  kubeconfigSecretRef:
                    description: The kubeconfig. It must hold its credentials itself. Its key is value unless one is given.
                    nullable: true
                    properties:
                      key:
                        description: The key.
                        type: string
                      name:
                        description: The Secret's name.
                        type: string
                    type: object
                  namespace:
                    description: The namespace there of the App's record, and of objects that name none.
                    type: string
                type: object
              defaultNamespace:
                description: The namespace of the objects that name none. By default it is this one.
                type: string
              noopDelete:
                description: Deleting it leaves what it has installed.
                type: boolean
              packageRef:
                description: The Package. It is required.
                nullable: true
                properties:
                  refName:
                    description: The Package's refName.
                    type: string
                  versionSelection:
                    description: Which versions will do. It is required.
                    nullable: true
                    properties:
                      constraints:
                        description: Such as 1.2.3, 1.x or >=1.2.0 <2.0.0. A space means and, and || means or.
                        type: string
                      prereleases:
                        description: If it is set, prereleases count too.
                        nullable: true
                        properties:
                          identifiers:
                            description: Only those with one of these words, such as rc. By default all count.
                            items:
                              type: string
                            type: array
                        type: object
                    type: object
                type: object
              paused:
                description: Stops syncing. Deleting it still deletes what it has installed.
                type: boolean
              serviceAccountName:
                description: The account of this namespace that deploys. Either it or cluster is required.
                type: string
              syncPeriod:
                description: How often the Package's sources are asked for changes. The default is 10m, and the least 30s.
                type: string
              values:
                description: The values, in plain YAML. A later file overrides an earlier one.
                items:
                  description: A source of values.
                  properties:
                    secretRef:
                      description: A Secret. Each of its keys is one file, whichever key is named here.
                      nullable: true
                      properties:
                        key:
                          description: The key.
                          type: string
                        name:
                          description: The Secret's name.
                          type: string
                      type: object
                  type: object
                type: array
            type: object
          status:
            default:
              observedGeneration: -1
            description: The state of the App, and the version that it has.
            properties:
              conditions:
                description: |-
                  One true condition: Reconciling, ReconcileSucceeded, ReconcileFailed, Deleting or
                  DeleteFailed. A failure has Ready=False beside it.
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
              lastAttemptedVersion:
                description: The version that the App was last given. A lower one is a downgrade.
                type: string
              observedGeneration:
                default: -1
                description: The generation that was worked on.
                format: int64
                type: integer
              usefulErrorMessage:
                description: The whole cause of a failure.
                type: string
              version:
                description: The version that was chosen.
                type: string
            type: object
        required:
        - spec
        title: PackageInstall
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: packagerepositories.packaging.carvel.dev
spec:
  group: packaging.carvel.dev
  names:
    categories:
    - carvel
    - kbind
    kind: PackageRepository
    plural: packagerepositories
    shortNames:
    - pkgr
    singular: packagerepository
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Brings the Packages of a source into its namespace.
        properties:
          spec:
            description: Where the Packages come from.
            properties:
              fetch:
                description: The source, which has the folder packages.
                properties:
                  git:
                    description: A Git repository.
                    nullable: true
                    properties:
                      depth:
                        description: "It has no effect: only one commit is fetched."
                        format: int64
                        type: integer
                      forceHTTPBasicAuth:
                        description: "It has no effect: a password is always sent with the first request."
                        type: boolean
                      lfsSkipSmudge:
                        description: "It has no effect: files in Git LFS always stay pointers."
                        type: boolean
                      ref:
                        description: A branch such as origin/main, a tag or a commit.
                        type: string
                      refSelection:
                        description: Chooses the highest tag that fits, in place of ref.
                        nullable: true
                        properties:
                          semver:
                            description: By semantic version.
                            nullable: true
                            properties:
                              constraints:
                                description: Such as 1.2.3, 1.x or >=1.2.0 <2.0.0. A space means and, and || means or.
                                type: string
                              prereleases:
                                description: If it is set, prereleases count too.
                                nullable: true
                                properties:
                                  identifiers:
                                    description: Only those with one of these words, such as rc. By default all count.
                                    items:
                                      type: string
                                    type: array
                                type: object
                            type: object
                        type: object
                      secretRef:
                        description: A Secret with username and password, or with ssh-privatekey and ssh-knownhosts.
                        nullable: true
                        properties:
                          name:
                            description: Its name.
                            type: string
                        type: object
                      subPath:
                        description: Takes only this folder.
                        type: string
                      url:
                        description: Its https, http, ssh or git URL.
                        type: string
                    type: object
                  helmChart:
                    description: A Helm chart.
                    nullable: true
                    properties:
                      name:
                        description: The chart's name.
                        type: string
                      repository:
                        description: Where the chart is. It is required.
                        nullable: true
                        properties:
                          secretRef:
                            description: A Secret with username and password.
                            nullable: true
                            properties:
                              name:
                                description: Its name.
                                type: string
                            type: object
                          url:
                            description: The https URL that has index.yaml, or an oci:// URL.
                            type: string
                        type: object
                      version:
                        description: A version, or a range such as ^1.2. By default it is the highest release.
                        type: string
                    type: object
                  http:
                    description: A file, or a zip, tar or tar.gz archive.
                    nullable: true
                    properties:
                      secretRef:
                        description: A Secret with username and password.
                        nullable: true
                        properties:
                          name:
                            description: Its name.
                            type: string
                        type: object
                      sha256:
                        description: The checksum that it must have. With one, it is downloaded only once.
                        type: string
                      subPath:
                        description: Takes only this folder of an archive.
                        type: string
                      url:
                        description: Its http or https URL.
                        type: string
                    type: object
                  image:
                    description: The files of a container image.
                    nullable: true
                    properties:
                      secretRef:
                        description: A Secret with .dockerconfigjson, with username and password, or with token.
                        nullable: true
                        properties:
                          name:
                            description: Its name.
                            type: string
                        type: object
                      subPath:
                        description: Takes only this folder.
                        type: string
                      tagSelection:
                        description: Chooses the highest tag that fits, for a reference that has none.
                        nullable: true
                        properties:
                          semver:
                            description: By semantic version.
                            nullable: true
                            properties:
                              constraints:
                                description: Such as 1.2.3, 1.x or >=1.2.0 <2.0.0. A space means and, and || means or.
                                type: string
                              prereleases:
                                description: If it is set, prereleases count too.
                                nullable: true
                                properties:
                                  identifiers:
                                    description: Only those with one of these words, such as rc. By default all count.
                                    items:
                                      type: string
                                    type: array
                                type: object
                            type: object
                        type: object
                      url:
                        description: Its reference, with a tag or a digest.
                        type: string
                    type: object
                  imgpkgBundle:
                    description: A bundle, as imgpkg pushes it.
                    nullable: true
                    properties:
                      image:
                        description: Its reference, with a tag or a digest.
                        type: string
                      secretRef:
                        description: A Secret with .dockerconfigjson, with username and password, or with token.
                        nullable: true
                        properties:
                          name:
                            description: Its name.
                            type: string
                        type: object
                      tagSelection:
                        description: Chooses the highest tag that fits, for a reference that has none.
                        nullable: true
                        properties:
                          semver:
                            description: By semantic version.
                            nullable: true
                            properties:
                              constraints:
                                description: Such as 1.2.3, 1.x or >=1.2.0 <2.0.0. A space means and, and || means or.
                                type: string
                              prereleases:
                                description: If it is set, prereleases count too.
                                nullable: true
                                properties:
                                  identifiers:
                                    description: Only those with one of these words, such as rc. By default all count.
                                    items:
                                      type: string
                                    type: array
                                type: object
                            type: object
                        type: object
                    type: object
                  inline:
                    description: Files from the object itself, from Secrets and from ConfigMaps.
                    nullable: true
                    properties:
                      paths:
                        additionalProperties:
                          type: string
                        description: The text of each file, by its path.
                        type: object
                      pathsFrom:
                        description: Objects whose keys become files.
                        items:
                          description: An object whose keys become files.
                          properties:
                            configMapRef:
                              description: A ConfigMap.
                              nullable: true
                              properties:
                                directoryPath:
                                  description: The folder of its files.
                                  type: string
                                name:
                                  description: Its name.
                                  type: string
                              type: object
                            secretRef:
                              description: A Secret.
                              nullable: true
                              properties:
                                directoryPath:
                                  description: The folder of its files.
                                  type: string
                                name:
                                  description: Its name.
                                  type: string
                              type: object
                          type: object
                        type: array
                    type: object
                  path:
                    description: The folder that its files land in.
                    type: string
                type: object
              paused:
                description: Stops syncing.
                type: boolean
              syncPeriod:
                description: How often the source is asked for changes. The default is 10m, and the least 30s.
                type: string
            type: object
          status:
            default:
              observedGeneration: -1
            description: The outcome of the last sync.
            properties:
              conditions:
                description: |-
                  One true condition: Reconciling, ReconcileSucceeded, ReconcileFailed, Deleting or
                  DeleteFailed. A failure has Ready=False beside it.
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
              consecutiveReconcileFailures:
                description: How many attempts in a row have failed.
                format: int64
                type: integer
              consecutiveReconcileSuccesses:
                description: How many syncs in a row have changed something and succeeded.
                format: int64
                type: integer
              deploy:
                description: How the deploy went.
                nullable: true
                properties:
                  error:
                    description: That cause in one word.
                    type: string
                  exitCode:
                    description: 0 after a success, and 1 after a failure.
                    format: int64
                    nullable: true
                    type: integer
                  finished:
                    description: Whether it has ended.
                    type: boolean
                  kapp:
                    description: What has been deployed.
                    nullable: true
                    properties:
                      associatedResources:
                        description: How to find the App's objects.
                        properties:
                          groupKinds:
                            description: Their kinds.
                            items:
                              description: A kind, in any version.
                              properties:
                                group:
                                  description: Its API group.
                                  type: string
                                kind:
                                  description: Its name.
                                  type: string
                              required:
                              - group
                              - kind
                              type: object
                            type: array
                          label:
                            description: The label that all of them have, as a selector.
                            type: string
                          namespaces:
                            description: Their namespaces, where (cluster) stands for none.
                            items:
                              type: string
                            type: array
                        type: object
                    type: object
                  startedAt:
                    description: When the run with this outcome began.
                    format: date-time
                    nullable: true
                    type: string
                  stderr:
                    description: Why it failed.
                    type: string
                  stdout:
                    description: What it did.
                    type: string
                  updatedAt:
                    description: When the outcome last changed.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              fetch:
                description: How the fetch went.
                nullable: true
                properties:
                  error:
                    description: That cause in one word.
                    type: string
                  exitCode:
                    description: 0 after a success, and 1 after a failure.
                    format: int64
                    nullable: true
                    type: integer
                  startedAt:
                    description: When the run with this outcome began.
                    format: date-time
                    nullable: true
                    type: string
                  stderr:
                    description: Why it failed.
                    type: string
                  stdout:
                    description: What it did.
                    type: string
                  updatedAt:
                    description: When the outcome last changed.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              friendlyDescription:
                description: The state in one line, for people.
                type: string
              inspect:
                description: The App's objects, if its spec asks for them.
                nullable: true
                properties:
                  error:
                    description: That cause in one word.
                    type: string
                  exitCode:
                    description: 0 after a success, and 1 after a failure.
                    format: int64
                    nullable: true
                    type: integer
                  startedAt:
                    description: When the run with this outcome began.
                    format: date-time
                    nullable: true
                    type: string
                  stderr:
                    description: Why it failed.
                    type: string
                  stdout:
                    description: What it did.
                    type: string
                  updatedAt:
                    description: When the outcome last changed.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              kept:
                description: The objects that have left the manifests and are kept, since they may hold data.
                items:
                  type: string
                type: array
              observedGeneration:
                default: -1
                description: The generation that was worked on.
                format: int64
                type: integer
              template:
                description: How the templates went.
                nullable: true
                properties:
                  error:
                    description: That cause in one word.
                    type: string
                  exitCode:
                    description: 0 after a success, and 1 after a failure.
                    format: int64
                    nullable: true
                    type: integer
                  startedAt:
                    description: When the run with this outcome began.
                    format: date-time
                    nullable: true
                    type: string
                  stderr:
                    description: Why it failed.
                    type: string
                  stdout:
                    description: What it did.
                    type: string
                  updatedAt:
                    description: When the outcome last changed.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              usefulErrorMessage:
                description: The whole cause of a failure.
                type: string
            type: object
        required:
        - spec
        title: PackageRepository
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: internalpackages.internal.packaging.carvel.dev
spec:
  group: internal.packaging.carvel.dev
  names:
    kind: InternalPackage
    plural: internalpackages
    singular: internalpackage
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One version of a package, which is read and written as a Package of data.packaging.carvel.dev.
        properties:
          spec:
            description: One version of some software, and the App that installs it.
            properties:
              capacityRequirementsDescription:
                description: What it needs of a cluster, for people.
                type: string
              includedSoftware:
                description: What it contains.
                items:
                  description: A part of a Package.
                  properties:
                    description:
                      description: What it does.
                      type: string
                    displayName:
                      description: Its name.
                      type: string
                    version:
                      description: Its version.
                      type: string
                  type: object
                type: array
              kappControllerVersionSelection:
                description: The releases of kapp-controller that it works with.
                nullable: true
                properties:
                  constraints:
                    description: Such as >=1.30.0.
                    type: string
                type: object
              kubernetesVersionSelection:
                description: The versions of Kubernetes that it works on.
                nullable: true
                properties:
                  constraints:
                    description: Such as >=1.30.0.
                    type: string
                type: object
              licenses:
                description: The names of its licences.
                items:
                  type: string
                type: array
              refName:
                description: The software's name, with at least three parts, such as postgres.example.com.
                type: string
              releaseNotes:
                description: What is new in this version.
                type: string
              releasedAt:
                description: When it was released, in the form of RFC 3339.
                nullable: true
                type: string
              template:
                description: The App that a PackageInstall makes of it.
                properties:
                  spec:
                    description: The App's spec. Its fetch, template and deploy are used.
                    properties:
                      canceled:
                        description: The same as paused.
                        type: boolean
                      cluster:
                        description: A kubeconfig that deploys, which may lead to another cluster.
                        nullable: true
                        properties:
                          kubeconfigSecretRef:
                            description: The kubeconfig. It must hold its credentials itself. Its key is value unless one is given.
                            nullable: true
                            properties:
                              key:
                                description: The key.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                            type: object
                          namespace:
                            description: The namespace there of the App's record, and of objects that name none.
                            type: string
                        type: object
                      defaultNamespace:
                        description: The namespace of the objects that name none. By default it is the App's.
                        type: string
                      deploy:
                        description: Exactly one entry, which says how the manifests are deployed.
                        items:
                          description: How manifests are deployed.
                          properties:
                            kapp:
                              description: Deploys as Carvel's kapp does.
                              nullable: true
                              properties:
                                delete:
                                  description: The options for deleting the App.
                                  nullable: true
                                  properties:
                                    rawOptions:
                                      description: Each is one flag, such as --apply-ignored=true.
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                inspect:
                                  description: If it is set, status.inspect lists the App's objects.
                                  nullable: true
                                  properties:
                                    rawOptions:
                                      description: Each is one flag, such as --apply-ignored=true.
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                intoNs:
                                  description: Puts every namespaced object into this namespace.
                                  type: string
                                mapNs:
                                  description: Entries such as old=new. They must cover every namespace of the manifests.
                                  items:
                                    type: string
                                  type: array
                                rawOptions:
                                  description: Flags of kapp deploy, such as --wait-timeout=5m.
                                  items:
                                    type: string
                                  type: array
                              type: object
                          type: object
                        type: array
                      fetch:
                        description: The sources. One becomes the root folder, and several land in 0/, 1/ and so on.
                        items:
                          description: One source. It sets exactly one field besides path.
                          properties:
                            git:
                              description: A Git repository.
                              nullable: true
                              properties:
                                depth:
                                  description: "It has no effect: only one commit is fetched."
                                  format: int64
                                  type: integer
                                forceHTTPBasicAuth:
                                  description: "It has no effect: a password is always sent with the first request."
                                  type: boolean
                                lfsSkipSmudge:
                                  description: "It has no effect: files in Git LFS always stay pointers."
                                  type: boolean
                                ref:
                                  description: A branch such as origin/main, a tag or a commit.
                                  type: string
                                refSelection:
                                  description: Chooses the highest tag that fits, in place of ref.
                                  nullable: true
                                  properties:
                                    semver:
                                      description: By semantic version.
                                      nullable: true
                                      properties:
                                        constraints:
                                          description: Such as 1.2.3, 1.x or >=1.2.0 <2.0.0. A space means and, and || means or.
                                          type: string
                                        prereleases:
                                          description: If it is set, prereleases count too.
                                          nullable: true
                                          properties:
                                            identifiers:
                                              description: Only those with one of these words, such as rc. By default all count.
                                              items:
                                                type: string
                                              type: array
                                          type: object
                                      type: object
                                  type: object
                                secretRef:
                                  description: A Secret with username and password, or with ssh-privatekey and ssh-knownhosts.
                                  nullable: true
                                  properties:
                                    name:
                                      description: Its name.
                                      type: string
                                  type: object
                                subPath:
                                  description: Takes only this folder.
                                  type: string
                                url:
                                  description: Its https, http, ssh or git URL.
                                  type: string
                              type: object
                            helmChart:
                              description: A Helm chart.
                              nullable: true
                              properties:
                                name:
                                  description: The chart's name.
                                  type: string
                                repository:
                                  description: Where the chart is. It is required.
                                  nullable: true
                                  properties:
                                    secretRef:
                                      description: A Secret with username and password.
                                      nullable: true
                                      properties:
                                        name:
                                          description: Its name.
                                          type: string
                                      type: object
                                    url:
                                      description: The https URL that has index.yaml, or an oci:// URL.
                                      type: string
                                  type: object
                                version:
                                  description: A version, or a range such as ^1.2. By default it is the highest release.
                                  type: string
                              type: object
                            http:
                              description: A file, or a zip, tar or tar.gz archive.
                              nullable: true
                              properties:
                                secretRef:
                                  description: A Secret with username and password.
                                  nullable: true
                                  properties:
                                    name:
                                      description: Its name.
                                      type: string
                                  type: object
                                sha256:
                                  description: The checksum that it must have. With one, it is downloaded only once.
                                  type: string
                                subPath:
                                  description: Takes only this folder of an archive.
                                  type: string
                                url:
                                  description: Its http or https URL.
                                  type: string
                              type: object
                            image:
                              description: The files of a container image.
                              nullable: true
                              properties:
                                secretRef:
                                  description: A Secret with .dockerconfigjson, with username and password, or with token.
                                  nullable: true
                                  properties:
                                    name:
                                      description: Its name.
                                      type: string
                                  type: object
                                subPath:
                                  description: Takes only this folder.
                                  type: string
                                tagSelection:
                                  description: Chooses the highest tag that fits, for a reference that has none.
                                  nullable: true
                                  properties:
                                    semver:
                                      description: By semantic version.
                                      nullable: true
                                      properties:
                                        constraints:
                                          description: Such as 1.2.3, 1.x or >=1.2.0 <2.0.0. A space means and, and || means or.
                                          type: string
                                        prereleases:
                                          description: If it is set, prereleases count too.
                                          nullable: true
                                          properties:
                                            identifiers:
                                              description: Only those with one of these words, such as rc. By default all count.
                                              items:
                                                type: string
                                              type: array
                                          type: object
                                      type: object
                                  type: object
                                url:
                                  description: Its reference, with a tag or a digest.
                                  type: string
                              type: object
                            imgpkgBundle:
                              description: A bundle, as imgpkg pushes it.
                              nullable: true
                              properties:
                                image:
                                  description: Its reference, with a tag or a digest.
                                  type: string
                                secretRef:
                                  description: A Secret with .dockerconfigjson, with username and password, or with token.
                                  nullable: true
                                  properties:
                                    name:
                                      description: Its name.
                                      type: string
                                  type: object
                                tagSelection:
                                  description: Chooses the highest tag that fits, for a reference that has none.
                                  nullable: true
                                  properties:
                                    semver:
                                      description: By semantic version.
                                      nullable: true
                                      properties:
                                        constraints:
                                          description: Such as 1.2.3, 1.x or >=1.2.0 <2.0.0. A space means and, and || means or.
                                          type: string
                                        prereleases:
                                          description: If it is set, prereleases count too.
                                          nullable: true
                                          properties:
                                            identifiers:
                                              description: Only those with one of these words, such as rc. By default all count.
                                              items:
                                                type: string
                                              type: array
                                          type: object
                                      type: object
                                  type: object
                              type: object
                            inline:
                              description: Files from the object itself, from Secrets and from ConfigMaps.
                              nullable: true
                              properties:
                                paths:
                                  additionalProperties:
                                    type: string
                                  description: The text of each file, by its path.
                                  type: object
                                pathsFrom:
                                  description: Objects whose keys become files.
                                  items:
                                    description: An object whose keys become files.
                                    properties:
                                      configMapRef:
                                        description: A ConfigMap.
                                        nullable: true
                                        properties:
                                          directoryPath:
                                            description: The folder of its files.
                                            type: string
                                          name:
                                            description: Its name.
                                            type: string
                                        type: object
                                      secretRef:
                                        description: A Secret.
                                        nullable: true
                                        properties:
                                          directoryPath:
                                            description: The folder of its files.
                                            type: string
                                          name:
                                            description: Its name.
                                            type: string
                                        type: object
                                    type: object
                                  type: array
                              type: object
                            path:
                              description: The folder that its files land in.
                              type: string
                          type: object
                        type: array
                      noopDelete:
                        description: Deleting the App leaves its objects.
                        type: boolean
                      paused:
                        description: Stops syncing. Deleting the App still deletes its objects.
                        type: boolean
                      serviceAccountName:
                        description: The account of this namespace that deploys. Either it or cluster is required.
                        type: string
                      syncPeriod:
                        description: How often the sources are asked for changes, such as 5m. The default and the least is 30s.
                        type: string
                      template:
                        description: The steps that turn the files into manifests, in order.
                        items:
                          description: One step. It sets exactly one field. The path - stands for the output of the step before.
                          properties:
                            cue:
                              description: Runs cue export.
                              nullable: true
                              properties:
                                inputExpression:
                                  description: "Where the values are put, such as config:"
                                  type: string
                                outputExpression:
                                  description: What is exported. By default everything is.
                                  type: string
                                paths:
                                  description: Its files and folders. By default it takes the package in the root folder.
                                  items:
                                    type: string
                                  type: array
                                valuesFrom:
                                  description: Files of values.
                                  items:
                                    description: A source of values. It sets exactly one field.
                                    properties:
                                      configMapRef:
                                        description: A ConfigMap, which is read in the same way.
                                        nullable: true
                                        properties:
                                          name:
                                            description: Its name.
                                            type: string
                                        type: object
                                      downwardAPI:
                                        description: Facts about the App and its cluster.
                                        nullable: true
                                        properties:
                                          items:
                                            description: One for each value.
                                            items:
                                              description: One fact. It sets exactly one field besides name.
                                              properties:
                                                fieldPath:
                                                  description: The App's metadata.name, namespace, uid, labels or annotations, or one as in `metadata.labels['team']`.
                                                  type: string
                                                kappControllerVersion:
                                                  description: The release of kapp-controller whose API is served.
                                                  nullable: true
                                                  properties:
                                                    version:
                                                      description: It stands in for the real one.
                                                      type: string
                                                  type: object
                                                kubernetesAPIs:
                                                  description: The cluster's API versions.
                                                  nullable: true
                                                  properties:
                                                    groupVersions:
                                                      description: They stand in for the real ones.
                                                      items:
                                                        type: string
                                                      type: array
                                                  type: object
                                                kubernetesVersion:
                                                  description: The cluster's version.
                                                  nullable: true
                                                  properties:
                                                    version:
                                                      description: It stands in for the real one.
                                                      type: string
                                                  type: object
                                                name:
                                                  description: The value's name. Dots make it a nested one.
                                                  type: string
                                              type: object
                                            type: array
                                        type: object
                                      path:
                                        description: A fetched file.
                                        type: string
                                      secretRef:
                                        description: A Secret. Each of its keys is one file, in the order of their names.
                                        nullable: true
                                        properties:
                                          name:
                                            description: Its name.
                                            type: string
                                        type: object
                                    type: object
                                  type: array
                              type: object
                            helmTemplate:
                              description: Runs helm template.
                              nullable: true
                              properties:
                                kubernetesAPIs:
                                  description: If it is set, the chart is told these APIs, or else the cluster's.
                                  nullable: true
                                  properties:
                                    groupVersions:
                                      description: They stand in for the real ones.
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                kubernetesVersion:
                                  description: If it is set, the chart is told this version, or else the cluster's.
                                  nullable: true
                                  properties:
                                    version:
                                      description: It stands in for the real one.
                                      type: string
                                  type: object
                                name:
                                  description: The release's name. By default it is the App's.
                                  type: string
                                namespace:
                                  description: The release's namespace. By default it is the App's.
                                  type: string
                                path:
                                  description: The chart's folder.
                                  type: string
                                valuesFrom:
                                  description: Files of values. A later one overrides an earlier one.
                                  items:
                                    description: A source of values. It sets exactly one field.
                                    properties:
                                      configMapRef:
                                        description: A ConfigMap, which is read in the same way.
                                        nullable: true
                                        properties:
                                          name:
                                            description: Its name.
                                            type: string
                                        type: object
                                      downwardAPI:
                                        description: Facts about the App and its cluster.
                                        nullable: true
                                        properties:
                                          items:
                                            description: One for each value.
                                            items:
                                              description: One fact. It sets exactly one field besides name.
                                              properties:
                                                fieldPath:
                                                  description: The App's metadata.name, namespace, uid, labels or annotations, or one as in `metadata.labels['team']`.
                                                  type: string
                                                kappControllerVersion:
                                                  description: The release of kapp-controller whose API is served.
                                                  nullable: true
                                                  properties:
                                                    version:
                                                      description: It stands in for the real one.
                                                      type: string
                                                  type: object
                                                kubernetesAPIs:
                                                  description: The cluster's API versions.
                                                  nullable: true
                                                  properties:
                                                    groupVersions:
                                                      description: They stand in for the real ones.
                                                      items:
                                                        type: string
                                                      type: array
                                                  type: object
                                                kubernetesVersion:
                                                  description: The cluster's version.
                                                  nullable: true
                                                  properties:
                                                    version:
                                                      description: It stands in for the real one.
                                                      type: string
                                                  type: object
                                                name:
                                                  description: The value's name. Dots make it a nested one.
                                                  type: string
                                              type: object
                                            type: array
                                        type: object
                                      path:
                                        description: A fetched file.
                                        type: string
                                      secretRef:
                                        description: A Secret. Each of its keys is one file, in the order of their names.
                                        nullable: true
                                        properties:
                                          name:
                                            description: Its name.
                                            type: string
                                        type: object
                                    type: object
                                  type: array
                              type: object
                            jsonnet:
                              description: It is not supported.
                              nullable: true
                              type: object
                            kbld:
                              description: Pins images to digests.
                              nullable: true
                              properties:
                                paths:
                                  description: The manifests, locks and configuration. By default it takes the output of the step before.
                                  items:
                                    type: string
                                  type: array
                              type: object
                            kustomize:
                              description: It is not supported.
                              nullable: true
                              type: object
                            sops:
                              description: Decrypts each *.sops.yml or *.sops.yaml, for the steps that follow.
                              nullable: true
                              properties:
                                age:
                                  description: Decrypts with age.
                                  nullable: true
                                  properties:
                                    privateKeysSecretRef:
                                      description: A Secret, each of whose keys holds some.
                                      nullable: true
                                      properties:
                                        name:
                                          description: Its name.
                                          type: string
                                      type: object
                                  type: object
                                paths:
                                  description: Looks only in these folders.
                                  items:
                                    type: string
                                  type: array
                                pgp:
                                  description: It is not supported.
                                  nullable: true
                                  properties:
                                    privateKeysSecretRef:
                                      description: A Secret, each of whose keys holds some.
                                      nullable: true
                                      properties:
                                        name:
                                          description: Its name.
                                          type: string
                                      type: object
                                  type: object
                              type: object
                            ytt:
                              description: Runs ytt. It also passes plain YAML through.
                              nullable: true
                              properties:
                                fileMarks:
                                  description: Each is given to --file-mark.
                                  items:
                                    type: string
                                  type: array
                                ignoreUnknownComments:
                                  description: Sets --ignore-unknown-comments.
                                  type: boolean
                                inline:
                                  description: More files, such as overlays.
                                  nullable: true
                                  properties:
                                    paths:
                                      additionalProperties:
                                        type: string
                                      description: The text of each file, by its path.
                                      type: object
                                    pathsFrom:
                                      description: Objects whose keys become files.
                                      items:
                                        description: An object whose keys become files.
                                        properties:
                                          configMapRef:
                                            description: A ConfigMap.
                                            nullable: true
                                            properties:
                                              directoryPath:
                                                description: The folder of its files.
                                                type: string
                                              name:
                                                description: Its name.
                                                type: string
                                            type: object
                                          secretRef:
                                            description: A Secret.
                                            nullable: true
                                            properties:
                                              directoryPath:
                                                description: The folder of its files.
                                                type: string
                                              name:
                                                description: Its name.
                                                type: string
                                            type: object
                                        type: object
                                      type: array
                                  type: object
                                paths:
                                  description: Its files and folders. By default it takes the output of the step before, or else all files.
                                  items:
                                    type: string
                                  type: array
                                strict:
                                  description: Sets --strict.
                                  type: boolean
                                valuesFrom:
                                  description: Files of plain values. A later one overrides an earlier one.
                                  items:
                                    description: A source of values. It sets exactly one field.
                                    properties:
                                      configMapRef:
                                        description: A ConfigMap, which is read in the same way.
                                        nullable: true
                                        properties:
                                          name:
                                            description: Its name.
                                            type: string
                                        type: object
                                      downwardAPI:
                                        description: Facts about the App and its cluster.
                                        nullable: true
                                        properties:
                                          items:
                                            description: One for each value.
                                            items:
                                              description: One fact. It sets exactly one field besides name.
                                              properties:
                                                fieldPath:
                                                  description: The App's metadata.name, namespace, uid, labels or annotations, or one as in `metadata.labels['team']`.
                                                  type: string
                                                kappControllerVersion:
                                                  description: The release of kapp-controller whose API is served.
                                                  nullable: true
                                                  properties:
                                                    version:
                                                      description: It stands in for the real one.
                                                      type: string
                                                  type: object
                                                kubernetesAPIs:
                                                  description: The cluster's API versions.
                                                  nullable: true
                                                  properties:
                                                    groupVersions:
                                                      description: They stand in for the real ones.
                                                      items:
                                                        type: string
                                                      type: array
                                                  type: object
                                                kubernetesVersion:
                                                  description: The cluster's version.
                                                  nullable: true
                                                  properties:
                                                    version:
                                                      description: It stands in for the real one.
                                                      type: string
                                                  type: object
                                                name:
                                                  description: The value's name. Dots make it a nested one.
                                                  type: string
                                              type: object
                                            type: array
                                        type: object
                                      path:
                                        description: A fetched file.
                                        type: string
                                      secretRef:
                                        description: A Secret. Each of its keys is one file, in the order of their names.
                                        nullable: true
                                        properties:
                                          name:
                                            description: Its name.
                                            type: string
                                        type: object
                                    type: object
                                  type: array
                              type: object
                          type: object
                        type: array
                    type: object
                type: object
              valuesSchema:
                description: What its values must look like.
                properties:
                  openAPIv3:
                    description: It is in the form of OpenAPI 3.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              version:
                description: Its semantic version. The Package is named with refName, a dot and this.
                type: string
            type: object
        required:
        - spec
        title: InternalPackage
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: internalpackagemetadatas.internal.packaging.carvel.dev
spec:
  group: internal.packaging.carvel.dev
  names:
    kind: InternalPackageMetadata
    plural: internalpackagemetadatas
    singular: internalpackagemetadata
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Describes the Packages of one refName, and is read and written as a PackageMetadata of data.packaging.carvel.dev.
        properties:
          spec:
            description: What all versions of a package share.
            properties:
              categories:
                description: Words to find it by.
                items:
                  type: string
                type: array
              displayName:
                description: Its name for people.
                type: string
              iconSVGBase64:
                description: Its icon, as SVG in base64.
                type: string
              longDescription:
                description: What it is, at length.
                type: string
              maintainers:
                description: Who looks after it.
                items:
                  description: A person or a team.
                  properties:
                    name:
                      description: Their name.
                      type: string
                  type: object
                type: array
              providerName:
                description: Who publishes it.
                type: string
              shortDescription:
                description: What it is, in one line.
                type: string
              supportDescription:
                description: Where to get help.
                type: string
            type: object
        required:
        - spec
        title: InternalPackageMetadata
        type: object
    served: true
    storage: true
