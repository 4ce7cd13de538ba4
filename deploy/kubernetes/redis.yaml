# Leave this file out if KEDGE_REDIS_URL names a Redis that you already run, or if you use sentinel/redis.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kedge-redis
spec:
  serviceName: kedge-redis
  replicas: 1
  selector:
    matchLabels: {app: kedge-redis}
  template:
    metadata:
      labels: {app: kedge-redis}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: redis
          image: redis:7.4
          # The config comes on standard input, which keeps the password off the command line.
          command:
            - bash
            - -c
            - exec redis-server - < <(printf '%s\n' "requirepass $REDISCLI_AUTH" 'appendonly yes' 'save ""' 'maxmemory 1gb' 'maxmemory-policy noeviction' 'client-output-buffer-limit pubsub 512mb 0 0')
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: kedge, key: REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          livenessProbe:
            tcpSocket: {port: redis}
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG]
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2560Mi} # Rewriting the AOF can double what Redis holds.
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: kedge-redis
spec:
  selector: {app: kedge-redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kedge-redis
spec:
  podSelector:
    matchLabels: {app: kedge-redis}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: kedge}
