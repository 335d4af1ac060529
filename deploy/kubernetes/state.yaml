apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mcp-on-demand-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 2Gi
