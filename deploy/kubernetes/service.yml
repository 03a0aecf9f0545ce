# Headless, so that Prometheus finds each worker, and with those that are not ready, whose metrics say why.
apiVersion: v1
kind: Service
metadata:
  name: fomostream
  labels:
    app.kubernetes.io/name: fomostream
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: fomostream
  ports:
    - name: metrics
      port: 9108
      targetPort: metrics
