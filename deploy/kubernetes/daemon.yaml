apiVersion: v1
kind: Service
metadata:
  name: whet
spec:
  selector: {app.kubernetes.io/name: whet, app.kubernetes.io/component: daemon}
  ports:
    - {name: grpc, port: 7461, targetPort: grpc}
    - {name: https, port: 7462, targetPort: https}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: whet
spec:
  replicas: 1  # A database has one daemon.
  serviceName: whet
  selector:
    matchLabels: {app.kubernetes.io/name: whet, app.kubernetes.io/component: daemon}
  template:
    metadata:
      labels: {app.kubernetes.io/name: whet, app.kubernetes.io/component: daemon}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: daemon
          image: whet
          args:
            - serve
            - --db=/var/lib/whet/records.db
            - --listen=0.0.0.0:7461
            - --http=0.0.0.0:7462
            - --tls-cert=/etc/whet/cert.pem
            - --tls-key=/etc/whet/key.pem
            - --tokens=/etc/whet/tokens
          ports:
            - {name: grpc, containerPort: 7461}
            - {name: https, containerPort: 7462}
          # Over HTTP, because the kubelet's gRPC probe has no TLS.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: records, mountPath: /var/lib/whet}
            # The whole folder: a file mounted by subPath would not follow changes to the tokens.
            - {name: secrets, mountPath: /etc/whet, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          secret: {secretName: whet-daemon, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: records
      spec:
        # Block storage. On a network file system SQLite cannot keep a write-ahead log.
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
