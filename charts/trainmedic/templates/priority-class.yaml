# Its value is that of a pod with no class, so a tenant gains nothing by naming it.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "trainmedic.name" . }}-test
  labels:
    {{- include "trainmedic.labels" . | nindent 4 }}
value: 0
preemptionPolicy: Never
description: The pods with which trainmedic tests a node wait for its hardware, and evict nothing.
