# An ordinary Indexed Job under torchrun. Only the label and the annotation are trainmedic's.
# Its save of step 20 is damaged in silence, and at step 25 its DataLoader overflows the pod's 64 MiB /dev/shm.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels: {trainmedic.io/healing: Heal}
      annotations: {trainmedic.io/checkpoint-path: /checkpoints/run}
    spec:
      restartPolicy: Never
      subdomain: train
      securityContext: {runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: trainer
          image: localhost/trainmedic-example:dev
          command: [torchrun, --nnodes=2, --node-rank=$(JOB_COMPLETION_INDEX), --master-addr=train-0.train, --master-port=29500]
          args: [mishaps.py, rotten_save, --resume=latest, --resize-to=640]
          resources:
            requests: {cpu: 100m}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: train}
---
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: train}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: train
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
