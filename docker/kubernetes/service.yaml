# Headless: its name gives every ready pod's address, and the SDK picks one for each session.
apiVersion: v1
kind: Service
metadata:
  name: graphkiln
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: graphkiln
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
