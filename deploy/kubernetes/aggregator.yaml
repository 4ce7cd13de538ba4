apiVersion: apps/v1
kind: Deployment
metadata:
  name: kedge-aggregator
spec:
  replicas: 1
  selector:
    matchLabels: {app: kedge, role: aggregator}
  template:
    metadata:
      labels: {app: kedge, role: aggregator}
    spec:
      terminationGracePeriodSeconds: 620 # Longer than limits.drain_seconds.
      enableServiceLinks: false # They would set variables such as KEDGE_PORT.
      automountServiceAccountToken: false
      containers:
        - name: aggregator
          image: kedge:0.1.0
          args: [aggregator, --port, "8484"]
          envFrom:
            - secretRef: {name: kedge}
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
      volumes:
        - name: config
          secret: {secretName: kedge-config}
