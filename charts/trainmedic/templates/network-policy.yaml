{{- define "trainmedic.egress" -}}
- ports:
    {{- range .apiServerPorts }}
    - {protocol: TCP, port: {{ int . }}}
    {{- end }}
  {{- with .apiServer }}
  to: {{ toJson . }}
  {{- end }}
# Some clusters give pods the API server by name.
- ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
{{- end }}

{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "trainmedic.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  podSelector:
    matchLabels:
      {{- include "trainmedic.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    # A supervisor may call from any pod or, on the host's network, from any node. Its call only causes a log to be read.
    - ports: [{protocol: TCP, port: notify}]
    {{- if .Values.webhook.enabled }}
    # The API server's calls may come from a node, or through a proxy.
    - ports: [{protocol: TCP, port: webhook}]
    {{- end }}
    {{- /* A rule with no peers would admit everyone. A kubelet's probes are always admitted. */}}
    {{- with $policy.metricsFrom }}
    - from: {{ toJson . }}
      ports: [{protocol: TCP, port: metrics}]
    {{- end }}
  egress:
    {{- include "trainmedic.egress" $policy | nindent 4 }}
{{- if not (include "trainmedic.agent.obstacle" .) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "trainmedic.agent.metadata" . | nindent 2 }}
  namespace: {{ include "trainmedic.agent.namespace" . | quote }}
spec:
  podSelector:
    matchLabels:
      {{- include "trainmedic.agent.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    {{- include "trainmedic.egress" $policy | nindent 4 }}
{{- end }}
{{- end }}
