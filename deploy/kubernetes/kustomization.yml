# Set the image and the broker's address, then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yml, service.yml]
images:
  - name: fomostream
    newTag: 0.1.0
configMapGenerator:
  - name: fomostream
    literals:
      - FOMOSTREAM_TOPIC=sensors
      - FOMOSTREAM_BOOTSTRAP_SERVERS=kafka:9092
      # For each partition. Raise the memory in deployment.yml with it.
      - FOMOSTREAM_MAX_KEYS=800
