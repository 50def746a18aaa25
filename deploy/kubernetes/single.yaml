# One broker. Set the image. It needs a Secret named keelmq, with the key `tokens`. See docs/deploying.md.
# It has no disruption budget: one that kept the only pod would stop every drain of its node.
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
  selector:
    app.kubernetes.io/name: keelmq
  ports:
    - name: http
      port: 7480
      targetPort: http
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keelmq
spec:
  # More would be separate stores behind one Service.
  replicas: 1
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
      containers:
        - name: keelmq
          image: registry.example.com/keelmq:0.2.0
          args: [serve, --log-format, json]
          env:
            - name: KEELMQ_TOKEN_FILE
              value: /etc/keelmq/tokens
          ports:
            - name: http
              containerPort: 7480
          # An hour, since a start that builds the queues again reads the whole log.
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 1800
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Not ?write: a full store must still serve its consumers.
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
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
