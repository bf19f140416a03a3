apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: whet
resources:
  - namespace.yaml
  - daemon.yaml
  - workers.yaml
images:
  # Where you pushed the image of deploy/docker/Dockerfile.
  - name: whet
    newName: registry.example.com/whet
    newTag: 0.1.0
