{{- /* The controller gets only the rights that the chosen steps of repair need, and only in an object's namespace. */}}
{{- range $step, $hook := include "trainmedic.repair.hooks" . | fromJson }}
{{- with $hook.object }}
{{- $group := contains "/" .apiVersion | ternary (dir .apiVersion) "" }}
{{- $rule := dict "apiGroups" (list $group) "resources" (list $hook.plural) "verbs" (list "get" "create" "delete") }}
{{- include "trainmedic.grant" (list $ (print "-" (lower $step)) (dig "metadata" "namespace" "" .) $rule) }}
{{- end }}
{{- if $hook.deleteNodeClaim }}
{{- include "trainmedic.grant" (list $ "-node-claims" "" "nodeClaims") }}
{{- end }}
{{- end }}
