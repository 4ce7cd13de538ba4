apiVersion: apps/v1
kind: Deployment
metadata:
  name: kedge-worker
spec:
  selector:
    matchLabels: {app: kedge, role: worker}
  template:
    metadata:
      labels: {app: kedge, role: worker}
    spec:
      terminationGracePeriodSeconds: 620 # Longer than limits.drain_seconds.
      enableServiceLinks: false # They would set variables such as KEDGE_PORT.
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: kedge:0.1.0
          args: [worker, --port, "8484"]
          envFrom:
            - secretRef: {name: kedge}
            - secretRef: {name: kedge-providers, optional: true}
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
            requests: {cpu: 750m, memory: 384Mi}
            limits: {memory: 2Gi}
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
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: kedge-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: kedge-worker}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
    # Needs a custom metrics adapter. Remove it if there is none, or the workers never scale down.
    - type: Pods
      pods:
        metric: {name: kedge_calls_in_flight}
        target: {type: AverageValue, averageValue: "500"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kedge-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: kedge, role: worker}
