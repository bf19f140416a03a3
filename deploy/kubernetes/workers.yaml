# One Deployment for each type of CPU: copy one, and change its name, component and nodeSelector.
#
# Requests equal limits and are whole numbers, so that a kubelet with cpuManagerPolicy: static gives
# each worker cores of its own. Without that policy a worker shares cores and is throttled.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: whet-worker-intel
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: whet, app.kubernetes.io/component: worker-intel}
  template:
    metadata:
      labels: {app.kubernetes.io/name: whet, app.kubernetes.io/component: worker-intel}
    spec:
      nodeSelector:
        node.kubernetes.io/instance-type: c7i.2xlarge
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
        - name: worker
          image: whet
          args:
            - worker
            - --server=whet:7461
            - --ca=/etc/whet/cert.pem
            - --token-file=/etc/whet/worker.token
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/whet, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          secret: {secretName: whet-worker, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: whet-worker-amd
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: whet, app.kubernetes.io/component: worker-amd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: whet, app.kubernetes.io/component: worker-amd}
    spec:
      nodeSelector:
        node.kubernetes.io/instance-type: c7a.2xlarge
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
        - name: worker
          image: whet
          args:
            - worker
            - --server=whet:7461
            - --ca=/etc/whet/cert.pem
            - --token-file=/etc/whet/worker.token
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/whet, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          secret: {secretName: whet-worker, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
