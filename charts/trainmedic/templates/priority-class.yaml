{{- /* Neither is above a pod with no class, so a tenant gains nothing by naming them. */}}
{{- range $suffix, $value := dict "test" 0 "memtest" -1000000000 }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "trainmedic.name" $ }}-{{ $suffix }}
  labels:
    {{- include "trainmedic.labels" $ | nindent 4 }}
value: {{ $value }}
preemptionPolicy: Never
description: A pod with which trainmedic tests a node evicts no other.
{{- end }}
