{{- /* What the controller may do, by where it may do it. docs/concepts/security.md says the same in words. */}}

{{- define "trainmedic.rights.jobs" -}}
# A job's spec is never edited. delete is for ttlSecondsAfterFinished.
- {apiGroups: [trainmedic.io], resources: [trainingjobs], verbs: [get, list, watch, delete]}
- {apiGroups: [trainmedic.io], resources: [trainingjobs/status], verbs: [patch]}
# Some clusters ask for this before an owner reference may block its owner's deletion.
- {apiGroups: [trainmedic.io], resources: [trainingjobs/finalizers], verbs: [update]}
# The remedies that have worked, for the next job.
- {apiGroups: [trainmedic.io], resources: [remedyrecords], verbs: [get, list, create, delete]}
# Trainers and helpers. patch gives a supervisor its order, and stops a pod's containers while keeping its logs.
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
# More memory, without a new pod.
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
- {apiGroups: [""], resources: [services], verbs: [create]}
# How far memory may be raised.
- {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list]}
# Each attempt is one group to a gang scheduler or a queue.
- {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: [create, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [delete]}
# Only an Event tells a trainer that its kubelet stopped, and that exited 0, from one that finished.
- {apiGroups: [""], resources: [events], verbs: [create, list]}
# The log tail of each incident. No ConfigMap or Secret can be read.
- {apiGroups: [""], resources: [configmaps], verbs: [create, delete]}
{{- if .Values.workloads.enabled }}
# The records of workloads of other kinds. delete is for a record that an earlier workload of the same name has left.
- {apiGroups: [trainmedic.io], resources: [watchedjobs], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [trainmedic.io], resources: [watchedjobs/status], verbs: [patch]}
# A workload is only read, and only by the name that a labelled pod gives.
- {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [get]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get]}
- {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs], verbs: [get]}
- {apiGroups: [ray.io], resources: [rayjobs, rayclusters], verbs: [get]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
{{- range .Values.workloads.kinds }}
{{- range prepend (.through | default list) . }}
- {apiGroups: [{{ dir .apiVersion | quote }}], resources: [{{ .plural | quote }}], verbs: [get]}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "trainmedic.rights.nodes" -}}
# patch sets the taint, and the labels by which a job keeps off a node or a repair is requested.
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
# The two conditions that ask for a repair.
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [trainmedic.io], resources: [nodehealths], verbs: [get, list, watch, create, delete]}
- {apiGroups: [trainmedic.io], resources: [nodehealths/status], verbs: [patch]}
{{- if .Values.webhook.enabled }}
# Each replica adds its certificate. An admission policy refuses any other change.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "trainmedic.name" . }}]
  verbs: [get, patch]
{{- end }}
{{- if .Values.workloads.enabled }}
# A namespace's label opts its workloads in.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
  {{- with .Values.watchNamespaces }}
  resourceNames: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "trainmedic.rights.lease" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
# The second holds the recent repairs, for their rate limit and breaker.
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [trainmedic, trainmedic-repairs], verbs: [get, patch]}
{{- end }}

{{- define "trainmedic.rights.retests" -}}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
# A test's progress.
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- end }}

{{- define "trainmedic.rights.nodeClaims" -}}
- {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, delete]}
{{- end }}

{{- define "trainmedic.rights.nodeEvents" -}}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- /* A role and its binding to the controller. Takes the chart's context, a suffix for the name, a namespace ("" for
the whole cluster), and the names of the rights above, or rules themselves. */}}
{{- define "trainmedic.grant" -}}
{{- $chart := index . 0 }}
{{- $account := include "trainmedic.name" $chart }}
{{- $name := print $account (index . 1) }}
{{- $namespace := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" $name "labels" (include "trainmedic.labels" $chart | fromYaml) }}
{{- if $namespace }}
{{- $_ := set $metadata "namespace" $namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range slice . 3 }}
  {{- if kindIs "string" . }}
  {{- include (print "trainmedic.rights." .) $chart | nindent 2 }}
  {{- else }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $chart.Release.Namespace | quote }}}
{{- end }}
