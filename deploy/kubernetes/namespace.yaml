apiVersion: v1
kind: Namespace
metadata:
  name: ptxfarm
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
