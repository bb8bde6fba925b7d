{{- /* Takes the chart's context, a suffix for the name, and the built-in roles to aggregate to. */}}
{{- define "trainmedic.userRole" -}}
{{- $chart := first . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "trainmedic.name" $chart }}-{{ index . 1 }}
  labels:
    {{- include "trainmedic.labels" $chart | nindent 4 }}
    {{- if $chart.Values.rbac.aggregate }}
    {{- range slice . 2 }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
    {{- end }}
{{- end -}}

{{ include "trainmedic.userRole" (list . "view" "view") }}
rules:
  - {apiGroups: [trainmedic.io], resources: [trainingjobs, remedyrecords, watchedjobs], verbs: [get, list, watch]}
---
{{ include "trainmedic.userRole" (list . "edit" "edit" "admin") }}
rules:
  # Never status: the controller acts on what is written there, accusations of nodes included.
  - apiGroups: [trainmedic.io]
    resources: [trainingjobs]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - {apiGroups: [trainmedic.io], resources: [remedyrecords], verbs: [get, list, watch, delete, deletecollection]}
  # A WatchedJob is all the controller's own record.
  - {apiGroups: [trainmedic.io], resources: [watchedjobs], verbs: [get, list, watch]}
---
# Not aggregated: a NodeHealth names the jobs of every namespace, and `view` does not read nodes either.
{{ include "trainmedic.userRole" (list . "view-nodes") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [trainmedic.io], resources: [nodehealths], verbs: [get, list, watch]}
---
{{ include "trainmedic.userRole" (list . "release-nodes") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  # create is for a test of a node that has no agent.
  - {apiGroups: [trainmedic.io], resources: [nodehealths], verbs: [get, list, watch, create]}
  - {apiGroups: [trainmedic.io], resources: [nodehealths/status], verbs: [patch]}
