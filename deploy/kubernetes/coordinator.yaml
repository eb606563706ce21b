apiVersion: v1
kind: Service
metadata:
  name: ptxfarm
spec:
  selector:
    app.kubernetes.io/name: ptxfarm-coordinator
  ports:
    - {name: grpc, port: 7600, targetPort: grpc}
    - {name: https, port: 7601, targetPort: https}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ptxfarm-coordinator
spec:
  # Each coordinator has its own queue, so two never stand behind one Service.
  replicas: 1
  serviceName: ptxfarm
  selector:
    matchLabels:
      app.kubernetes.io/name: ptxfarm-coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ptxfarm-coordinator
    spec:
      automountServiceAccountToken: false
      # These would be variables whose names start with PTXFARM_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: ptxfarm
          args: [coordinator, --config=/etc/ptxfarm/coordinator.toml, "--http=0.0.0.0:7601"]
          env:
            - {name: PTXFARM_LOG_FORMAT, value: json}
          envFrom:
            # PTXFARM_BUCKET, AWS_ACCESS_KEY_ID and so on.
            - secretRef: {name: ptxfarm-bucket, optional: true}
          ports:
            - {name: grpc, containerPort: 7600}
            - {name: https, containerPort: 7601}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/ptxfarm, readOnly: true}
            - {name: store, mountPath: /var/lib/ptxfarm}
      volumes:
        - name: config
          secret: {secretName: ptxfarm-coordinator, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # The default cache_size is 50 GiB.
          requests: {storage: 64Gi}
