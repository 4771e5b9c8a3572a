# A PostgreSQL that apps reach through the tunnel, with TLS from end to end.
# Needs templates.enabled, secretgen.enabled and tunnel.enabled in the provider's chart,
# and tunnel.enabled in the konnector's.
apiVersion: infrastructure.faros.sh/v1alpha1
kind: Template
metadata:
  name: postgres
spec:
  displayName: PostgreSQL
  description: One PostgreSQL server on a volume. It has no replica and no backup.
  category: Databases
  version: 1.0.0
  backend: kro
  instanceCRD:
    group: infrastructure.faros.sh
    version: v1alpha1
    resource: postgreses
    kind: Postgres
  schema:
    type: object
    properties:
      storageGiB:
        type: integer
        description: The size of its volume, which can only grow.
        default: 1
        minimum: 1
        maximum: 100
        x-kubernetes-validations:
          - {rule: self >= oldSelf, message: a volume cannot shrink}
  sampleValues:
    storageGiB: 1
  agent:
    usage: Choose this for a small relational database.
    outputs:
      - The Secret <name>-postgres has uri, which works in the instance's namespace.
      - The Secret <name>-postgres-ca has ca.crt. Mount it, and set PGSSLROOTCERT to its path.
  export:
    retention: 72h
    defaults:
      relatedResources:
        - resource: secrets
          direction: FromProvider
          selector:
            references:
              - {api: postgreses.infrastructure.faros.sh, name: "{.metadata.name}-postgres"}
              - {api: postgreses.infrastructure.faros.sh, name: "{.metadata.name}-postgres-ca"}
    services:
      - {api: postgreses.infrastructure.faros.sh, name: "{.metadata.name}-postgres", rewriteHosts: true}
    logs:
      - api: postgreses.infrastructure.faros.sh
        selector: "app.kubernetes.io/name=postgres,app.kubernetes.io/instance={.metadata.name}"
  backendConfig:
    resources:
      - id: service
        template:
          apiVersion: v1
          kind: Service
          metadata:
            name: ${schema.metadata.name}-postgres
          spec:
            selector:
              app.kubernetes.io/name: postgres
              app.kubernetes.io/instance: ${schema.metadata.name}
            ports:
              - {name: postgres, port: 5432}

      - id: login
        template:
          apiVersion: secretgen.k14s.io/v1alpha1
          kind: Password
          metadata:
            name: ${service.metadata.name}
          spec:
            secretTemplate:
              type: Opaque
              stringData:
                password: $(value)
                uri: postgresql://app:$(value)@${service.metadata.name}.${service.metadata.namespace}.svc:5432/app?sslmode=verify-full

      # Its Secret has the key that signs, so it stays at the provider.
      - id: authority
        template:
          apiVersion: secretgen.k14s.io/v1alpha1
          kind: Certificate
          metadata:
            name: ${service.metadata.name}-authority
          spec: {isCA: true, commonName: PostgreSQL authority, duration: 3650}

      - id: trust
        template:
          apiVersion: secretgen.carvel.dev/v1alpha1
          kind: SecretTemplate
          metadata:
            name: ${service.metadata.name}-ca
          spec:
            inputResources:
              - name: authority
                ref: {apiVersion: v1, kind: Secret, name: "${authority.metadata.name}"}
            template:
              data:
                ca.crt: $(.authority.data.crt\.pem)

      # The bare name is the one that consumers connect to. A server reads a renewed certificate only
      # when it restarts, so this one lasts as long as its authority.
      - id: certificate
        template:
          apiVersion: secretgen.k14s.io/v1alpha1
          kind: Certificate
          metadata:
            name: ${service.metadata.name}-tls
          spec:
            caRef: {name: "${authority.metadata.name}"}
            duration: 3650
            alternativeNames:
              - ${service.metadata.name}
              - ${service.metadata.name}.${service.metadata.namespace}.svc

      - id: volume
        template:
          apiVersion: v1
          kind: PersistentVolumeClaim
          metadata:
            name: ${service.metadata.name}
          spec:
            accessModes: [ReadWriteOnce]
            resources:
              requests:
                storage: ${string(schema.spec.storageGiB)}Gi

      - id: server
        readyWhen:
          - ${server.status.observedGeneration == server.metadata.generation}
          - ${server.status.availableReplicas == 1}
        template:
          apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: ${service.metadata.name}
          spec:
            strategy:
              type: Recreate
            selector:
              matchLabels: ${service.spec.selector}
            template:
              metadata:
                labels: ${service.spec.selector}
              spec:
                automountServiceAccountToken: false
                enableServiceLinks: false
                securityContext:
                  runAsNonRoot: true
                  runAsUser: 999
                  runAsGroup: 999
                  fsGroup: 999
                  fsGroupChangePolicy: OnRootMismatch
                  seccompProfile: {type: RuntimeDefault}
                volumes:
                  - name: data
                    persistentVolumeClaim: {claimName: "${volume.metadata.name}"}
                  - name: tls
                    secret: {secretName: "${certificate.metadata.name}", defaultMode: 288}
                containers:
                  - name: postgres
                    image: docker.io/library/postgres:17
                    # The tenant's role is no superuser, which could run programs in this pod.
                    command:
                      - sh
                      - -ec
                      - |
                        if [ ! -d /data/db ]; then
                          rm -rf /data/new
                          initdb --pgdata=/data/new --encoding=UTF8 --no-locale --auth=reject
                          echo "hostssl app app all scram-sha-256" >/data/new/pg_hba.conf
                          printf '%s\n' "CREATE ROLE app LOGIN PASSWORD '$PASSWORD'" "CREATE DATABASE app OWNER app" |
                            postgres --single -D /data/new -c exit_on_error=on postgres >/dev/null
                          mv /data/new /data/db
                        fi
                        exec postgres -D /data/db -c listen_addresses='*' -c unix_socket_directories= \
                          -c ssl=on -c ssl_cert_file=/tls/crt.pem -c ssl_key_file=/tls/key.pem
                    env:
                      - name: PASSWORD
                        valueFrom:
                          secretKeyRef:
                            name: ${login.metadata.name}
                            key: password
                    volumeMounts:
                      - {name: data, mountPath: /data}
                      - {name: tls, mountPath: /tls}
                    ports:
                      - {name: postgres, containerPort: 5432}
                    readinessProbe:
                      exec:
                        command: [pg_isready, --host=127.0.0.1, --username=app]
                      periodSeconds: 2
                      timeoutSeconds: 5
                    resources:
                      requests:
                        cpu: 10m
                      limits:
                        memory: 512Mi
                    securityContext:
                      allowPrivilegeEscalation: false
                      readOnlyRootFilesystem: true
                      capabilities: {drop: [ALL]}
    status:
      secretName: ${login.metadata.name}
