apiVersion: apps/v1
kind: Deployment
metadata:
  name: kedge-edge
spec:
  replicas: 2
  selector:
    matchLabels: {app: kedge, role: edge}
  template:
    metadata:
      labels: {app: kedge, role: edge}
    spec:
      terminationGracePeriodSeconds: 620 # Longer than limits.drain_seconds.
      enableServiceLinks: false # They would set variables such as KEDGE_PORT.
      automountServiceAccountToken: false
      containers:
        - name: edge
          image: kedge:0.1.0
          args: [edge, --port, "8484"]
          envFrom:
            - secretRef: {name: kedge}
          env:
            - {name: KEDGE_DATA_DIR, value: /var/lib/kedge} # Never opened. It says that the aggregator has a database.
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
          lifecycle:
            preStop:
              sleep: {seconds: 5} # Keep listening until the Service has stopped sending calls here.
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1536Mi}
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
---
apiVersion: v1
kind: Service
metadata:
  name: kedge
spec:
  selector: {app: kedge, role: edge}
  ports:
    - {name: http, port: 8484, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kedge-edge
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: kedge, role: edge}
