# Usage is kept in SQLite, on a volume. For Postgres, add KEDGE_DATABASE_URL to the secret `kedge`: the volume can
# then go, and there can be more than one replica.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kedge-aggregator
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # The volume fits one pod. Records wait in Redis meanwhile.
  selector:
    matchLabels: {app: kedge, role: aggregator}
  template:
    metadata:
      labels: {app: kedge, role: aggregator}
    spec:
      terminationGracePeriodSeconds: 620 # Longer than limits.drain_seconds.
      enableServiceLinks: false # They would set variables such as KEDGE_PORT.
      automountServiceAccountToken: false
      securityContext: {fsGroup: 10001}
      containers:
        - name: aggregator
          image: kedge:0.1.0
          args: [aggregator, --port, "8484"]
          envFrom:
            - secretRef: {name: kedge}
          env:
            - {name: KEDGE_DATA_DIR, value: /var/lib/kedge}
          ports:
            - {name: http, containerPort: 8484}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/kedge, readOnly: true}
            - {name: usage, mountPath: /var/lib/kedge}
            - {name: scratch, mountPath: /tmp} # Where SQLite sorts large answers.
      volumes:
        - name: config
          secret: {secretName: kedge-config}
        - name: usage
          persistentVolumeClaim: {claimName: kedge-usage}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: kedge-usage
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
