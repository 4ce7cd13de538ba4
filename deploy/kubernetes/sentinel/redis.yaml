# In place of ../redis.yaml: three Redis servers, each with a Sentinel beside it. With REDIS_PASSWORD for PASSWORD,
# KEDGE_REDIS_URL is redis+sentinel://:PASSWORD@kedge-sentinel/kedge?sentinel_password=PASSWORD
apiVersion: v1
kind: ConfigMap
metadata:
  name: kedge-redis-ha
data:
  sentinel.sh: |
    # Sentinel keeps its state and the password in this file, so it is written only once.
    [ -f sentinel.conf ] || printf '%s\n' \
      "requirepass $REDISCLI_AUTH" \
      'sentinel resolve-hostnames yes' \
      'sentinel announce-hostnames yes' \
      "sentinel announce-ip $SELF" \
      "sentinel monitor kedge ${MEMBERS%% *} 6379 2" \
      "sentinel auth-pass kedge $REDISCLI_AUTH" \
      'sentinel down-after-milliseconds kedge 5000' \
      'sentinel failover-timeout kedge 30000' >sentinel.conf
    exec redis-server sentinel.conf --sentinel
  redis.sh: |
    # This pod's own Sentinel is asked last, since it may have missed a failover.
    for member in ${MEMBERS/$SELF/} $SELF; do
      primary=$(timeout 2 redis-cli -e -h "$member" -p 26379 sentinel get-master-addr-by-name kedge | head -n 1)
      [[ " $MEMBERS " == *" $primary "* ]] && break
      primary=
    done
    [ -n "$primary" ] || { echo 'No Sentinel names a primary yet.'; exit 1; }
    [ "$primary" = "$SELF" ] || follow="replicaof $primary 6379"
    # The config comes on standard input, which keeps the password off the command line.
    exec redis-server - < <(printf '%s\n' \
      "requirepass $REDISCLI_AUTH" \
      "masterauth $REDISCLI_AUTH" \
      "replica-announce-ip $SELF" \
      "$follow" \
      'min-replicas-to-write 1' \
      'appendonly yes' \
      'save ""' \
      'maxmemory 1gb' \
      'maxmemory-policy noeviction' \
      'client-output-buffer-limit pubsub 512mb 0 0')
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kedge-redis-ha
spec:
  serviceName: kedge-redis-ha
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 30 # So that a rollout waits for each replica's first copy.
  selector:
    matchLabels: {app: kedge-redis-ha}
  template:
    metadata:
      labels: {app: kedge-redis-ha}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: kedge-redis-ha}
      containers:
        - name: sentinel
          image: redis:7.4
          command: [bash, /scripts/sentinel.sh]
          workingDir: /data
          env: &env
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: kedge, key: REDIS_PASSWORD}
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: DOMAIN
              value: kedge-redis-ha.$(NAMESPACE).svc
            - name: SELF
              value: $(POD).$(DOMAIN)
            - name: MEMBERS
              value: kedge-redis-ha-0.$(DOMAIN) kedge-redis-ha-1.$(DOMAIN) kedge-redis-ha-2.$(DOMAIN)
          ports:
            - {name: sentinel, containerPort: 26379}
          readinessProbe:
            tcpSocket: {port: sentinel}
            periodSeconds: 2
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext: &security
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: scripts, mountPath: /scripts}
        - name: redis
          image: redis:7.4
          command: [bash, /scripts/redis.sh]
          workingDir: /data
          env: *env
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG]
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2560Mi} # Rewriting the AOF can double what Redis holds.
          securityContext: *security
          volumeMounts: *mounts
      volumes:
        - name: scripts
          configMap: {name: kedge-redis-ha}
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
  name: kedge-redis-ha
spec:
  clusterIP: None
  publishNotReadyAddresses: true # The members find each other by name before they are ready.
  selector: {app: kedge-redis-ha}
  ports:
    - {name: redis, port: 6379}
    - {name: sentinel, port: 26379}
---
apiVersion: v1
kind: Service
metadata:
  name: kedge-sentinel
spec:
  selector: {app: kedge-redis-ha}
  ports:
    - {name: sentinel, port: 26379}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kedge-redis-ha
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: kedge-redis-ha}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kedge-redis-ha
spec:
  podSelector:
    matchLabels: {app: kedge-redis-ha}
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app, operator: In, values: [kedge, kedge-redis-ha]}
