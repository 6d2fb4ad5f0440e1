apiVersion: apps/v1
kind: Deployment
metadata:
  name: graphkiln
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graphkiln
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      automountServiceAccountToken: false
      # They would be variables that start with GRAPHKILN_, as the flags' do.
      enableServiceLinks: false
      # The pause before stopping, then up to 25 s to drain, and some to exit.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        # The owner of the image's cache, which no other user trusts.
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: graphkiln
          image: graphkiln
          env:
            - { name: GRAPHKILN_TLS_CERT, value: /secrets/tls/tls.crt }
            - { name: GRAPHKILN_TLS_KEY, value: /secrets/tls/tls.key }
            - { name: GRAPHKILN_TOKEN_FILE, value: /secrets/tokens/tokens }
            # The kubelet's gRPC probes cannot use TLS.
            - { name: GRAPHKILN_HEALTH_LISTEN, value: "0.0.0.0:50052" }
            - { name: GRAPHKILN_METRICS_LISTEN, value: "0.0.0.0:9090" }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: health, containerPort: 50052 }
            - { name: metrics, containerPort: 9090 }
          # The server fits its threads and its memory budget to these.
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { cpu: "2", memory: 4Gi }
          # The health port answers while the models compile, so this need only outlast the imports.
          startupProbe:
            grpc: { port: 50052, service: liveness }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc: { port: 50052 }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            grpc: { port: 50052, service: liveness }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Serve on while this pod's address leaves the Service's name.
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: tls, mountPath: /secrets/tls, readOnly: true }
            - { name: tokens, mountPath: /secrets/tokens, readOnly: true }
            - { name: temporary, mountPath: /tmp }
      volumes:
        - name: tls
          secret: { secretName: graphkiln-tls, defaultMode: 288 } # 0440
        - name: tokens
          secret: { secretName: graphkiln-tokens, defaultMode: 288 }
        # It holds a copy of the models' weights.
        - name: temporary
          emptyDir: {}
