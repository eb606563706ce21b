# Needs an adapter that serves the coordinator's gauges as external metrics; see docs/deploy.md.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ptxfarm-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: ptxfarm-worker}
  # A farm with no worker refuses builds, so its queue would never grow.
  minReplicas: 1
  maxReplicas: 100
  metrics:
    # One worker for each eight jobs that wait.
    - type: External
      external:
        metric: {name: ptxfarm_queued_jobs}
        target: {type: AverageValue, averageValue: "8"}
    # Workers that are busy enough to keep the queue empty stay.
    - type: External
      external:
        metric: {name: ptxfarm_running_jobs}
        target: {type: AverageValue, averageValue: "6"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
