apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - scaling.yaml
images:
  # Your image, from docker/models.Dockerfile.
  - name: graphkiln
    newName: my-models
    newTag: "1"
