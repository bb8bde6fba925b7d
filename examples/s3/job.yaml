# ../train_dcp.py on two pods, which save to S3. Create the bucket, and a Secret with its variables:
#   kubectl create secret generic s3 --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=... \
#     --from-literal=AWS_REGION=us-east-1
# For a store other than Amazon's, add AWS_ENDPOINT_URL.
apiVersion: trainmedic.io/v1alpha1
kind: TrainingJob
metadata:
  name: s3
spec:
  replicas: 2
  checkpoint:
    path: s3://checkpoints/run
    resumeArgs: [--resume, $(RESUME_FROM)]
  template:
    spec:
      securityContext: {runAsUser: 1000}
      containers:
        - name: trainer
          image: localhost/trainmedic-example:dev
          command: [python, train_dcp.py]
          args: [--output, "s3://checkpoints/run"]
          envFrom:
            - secretRef: {name: s3}
          resources:
            requests: {cpu: 100m}
            limits: {memory: 1Gi}
