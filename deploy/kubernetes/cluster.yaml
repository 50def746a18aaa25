# Three brokers, on a ZooKeeper of your own. Set the image, and ZooKeeper's address.
# It needs a Secret named keelmq, with the keys `tokens` and `zookeeper-auth`. See docs/deploying.md.
apiVersion: v1
kind: Service
metadata:
  name: keelmq
spec:
  selector:
    app.kubernetes.io/name: keelmq
  ports:
    - name: http
      port: 7480
      targetPort: http
---
apiVersion: v1
kind: Service
metadata:
  name: keelmq-brokers
spec:
  clusterIP: None
  # Brokers must reach each other to get in sync, which is what makes them ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: keelmq
  ports:
    - name: http
      port: 7480
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keelmq
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: keelmq
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keelmq
spec:
  replicas: 3
  # A broker may need the others to become ready, so none must wait for another to start. Updates still take turns.
  podManagementPolicy: Parallel
  serviceName: keelmq-brokers
  selector:
    matchLabels:
      app.kubernetes.io/name: keelmq
  template:
    metadata:
      labels:
        app.kubernetes.io/name: keelmq
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause before a stop takes 5 s, and the broker drains within 10 s.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 7480
        runAsGroup: 7480
        fsGroup: 7480
        # Otherwise each start changes the group of every file.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      # A volume stays in the zone where it was made, so a pod should wait rather than start in the wrong one.
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: keelmq
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: keelmq
      containers:
        - name: keelmq
          image: registry.example.com/keelmq:0.2.0
          args: [serve, --log-format, json]
          env:
            - name: KEELMQ_TOKEN_FILE
              value: /etc/keelmq/tokens
            - name: KEELMQ_ZOOKEEPER
              value: zk1:2181,zk2:2181,zk3:2181/keelmq
            - name: KEELMQ_ZOOKEEPER_AUTH
              valueFrom:
                secretKeyRef:
                  name: keelmq
                  key: zookeeper-auth
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # A pod that comes back on an empty volume finds its broker's id by this URL.
            - name: KEELMQ_ADVERTISE
              value: http://$(POD_NAME).keelmq-brokers.$(POD_NAMESPACE).svc:7480
            # Kubernetes 1.35 and later copy this label from the node. Before that it is empty, and so unset.
            - name: KEELMQ_ZONE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['topology.kubernetes.io/zone']
            # A new pod has a new address, and Bun would remember the old one for 30 s.
            - name: BUN_CONFIG_DNS_TIME_TO_LIVE_SECONDS
              value: "1"
          ports:
            - name: http
              containerPort: 7480
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready means in sync, so neither an update nor a drain takes the next broker before that.
          readinessProbe:
            httpGet:
              path: /healthz?synced
              port: http
            # The next stop can make this broker a leader, so the cluster's DNS must have dropped its old address.
            # minReadySeconds would not do: drains ignore it, and so do some versions' updates of Parallel pods.
            initialDelaySeconds: 35
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          lifecycle:
            # The Service goes on sending new connections here for a moment.
            preStop:
              exec:
                command: [sleep, "5"]
          # No limit on memory: the page cache, from which the log is read, would count against it.
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: tokens
              mountPath: /etc/keelmq
              readOnly: true
      volumes:
        - name: tokens
          secret:
            secretName: keelmq
            items:
              - key: tokens
                path: tokens
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
