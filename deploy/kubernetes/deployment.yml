# State lives in Kafka, so workers need no volume. More replicas than partitions sit idle.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fomostream
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: fomostream
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fomostream
    spec:
      # Otherwise a service's address could arrive as a FOMOSTREAM_* option.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: fomostream
          image: fomostream
          args: [run, --metrics-port, "9108"]
          env:
            - name: NUMBA_NUM_THREADS
              valueFrom:
                resourceFieldRef:
                  resource: limits.cpu
          envFrom:
            - configMapRef:
                name: fomostream
            # FOMOSTREAM_KAFKA_SASL_PLAIN_PASSWORD and the like.
            - secretRef:
                name: fomostream
                optional: true
          ports:
            - name: metrics
              containerPort: 9108
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 12
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          # By docs/monitoring.md#sizing, for 3 partitions of FOMOSTREAM_MAX_KEYS keys with 8 columns.
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
