# One retinatex command, submitted to the cluster of cluster.yaml. Edit `image` and `args`, then:
#
#   kubectl apply -f deploy/kubernetes/job.yaml
#   kubectl logs -f job/retinatex
apiVersion: batch/v1
kind: Job
metadata:
  name: retinatex
spec:
  backoffLimit: 2 # A retry resumes from the chunks in the store.
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        app.kubernetes.io/name: retinatex-client # The network policy allows ingress from this label.
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: client
          image: registry.example.com/retinatex:0.1.0
          args:
            - retinatex
            - evaluate
            - s3://my-bucket/textures
            - --store=s3://my-bucket/store
            - --out=s3://my-bucket/results
            - --scheduler=tcp://retinatex-scheduler:8786
          env:
            # The scheduler's and the workers' pods may still be pending or pulling their image.
            - {name: RETINATEX_SCHEDULER_WAIT, value: "1800"}
            - {name: RETINATEX_WORKER_WAIT, value: "1800"}
          envFrom:
            - secretRef: {name: retinatex-s3}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
