apiVersion: apps/v1
kind: Deployment
metadata:
  name: ptxfarm-worker
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ptxfarm-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ptxfarm-worker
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
      terminationGracePeriodSeconds: 120
      initContainers:
        # Fetches ptxas under NVIDIA's licence. Name the exact version that your builds use.
        - name: toolchain
          image: ptxfarm
          args: [toolchain, install, "13.0"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: toolchains, mountPath: /var/lib/ptxfarm}
            - {name: scratch, mountPath: /tmp}
      containers:
        # A worker opens no port, so it has no probe. The coordinator drops one that falls silent.
        - name: worker
          image: ptxfarm
          args:
            - worker
            - --config=/etc/ptxfarm/worker.toml
            - --coordinator=https://ptxfarm:7600
            - --drain-seconds=110
          env:
            - {name: PTXFARM_LOG_FORMAT, value: json}
          resources:
            # The worker sizes itself to these.
            limits: {cpu: "8", memory: 16Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/ptxfarm, readOnly: true}
            - {name: toolchains, mountPath: /var/lib/ptxfarm}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          secret: {secretName: ptxfarm-worker, defaultMode: 0440}
        - {name: toolchains, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
