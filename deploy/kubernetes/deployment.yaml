apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcp-on-demand
spec:
  # Sessions live in one process, and the state folder takes one daemon at a time.
  replicas: 1
  strategy:
    type: Recreate
  template:
    spec:
      automountServiceAccountToken: false
      # Variables made from the names of Services could be taken for settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each mount opens the state folder to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: daemon
          image: mcp-on-demand
          ports:
            - name: https
              containerPort: 9876
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # The servers run in this container, and count toward these.
          resources:
            requests:
              cpu: 100m
              memory: 512Mi
            limits:
              memory: 2Gi
          # A probe's Host would be the pod's address, which the daemon refuses.
          startupProbe:
            httpGet: &health
              scheme: HTTPS
              port: https
              path: /health
              httpHeaders:
                - name: Host
                  value: localhost
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: *health
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet: *health
            periodSeconds: 20
            timeoutSeconds: 5
          volumeMounts:
            - name: config
              mountPath: /etc/mcp-on-demand
              readOnly: true
            - name: secrets
              mountPath: /run/secrets/servers
              readOnly: true
            - name: tls
              mountPath: /run/secrets/tls
              readOnly: true
            - name: state
              mountPath: /var/lib/mcp-on-demand
            - name: home
              mountPath: /home/mcp-on-demand
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: config
          configMap:
            name: mcp-on-demand-config
        - name: secrets
          secret:
            secretName: mcp-on-demand-secrets
            defaultMode: 0440
        # Not generated, so that a renewed certificate reaches the running daemon.
        - name: tls
          secret:
            secretName: mcp-on-demand-tls
            defaultMode: 0440
        - name: state
          persistentVolumeClaim:
            claimName: mcp-on-demand-state
        - name: home
          emptyDir:
            sizeLimit: 4Gi
        - name: tmp
          emptyDir:
            sizeLimit: 1Gi
