{{- /*
No template repeats a default from values.yaml, so a key that has a default must be present. It is absent when the user
sets it to null, and after `helm upgrade --reuse-values`, which takes the old chart's defaults in place of this chart's.
Helm renders templates in reverse order of their names, so this check comes before any other template can fail.
*/}}
{{- $required := list
  "logLevel" "logFormat" "replicas"
  "image.repository" "image.tag" "image.pullPolicy"
  "quarantine.maxNodes" "quarantine.suspectTTL" "quarantine.maxReturns" "quarantine.returnWindow"
  "quarantine.retest.enabled" "quarantine.retest.timeout" "quarantine.retest.memory" "quarantine.retest.gpus"
  "quarantine.taintKey" "preflight.enabled"
  "repair.enabled" "repair.skipReboot" "repair.resetTimeout" "repair.maxPerHour" "repair.maxNodes" "repair.window"
  "helper.timeout" "sidecar.enabled" "sidecar.pollInterval" "sidecar.maxBandwidth" "supervisor.enabled"
  "supervisor.stalledAfter" "supervisor.stragglingAfter"
  "agent.enabled" "agent.driverRoots" "agent.mountPropagation" "agent.allowUnconfined"
  "workloads.enabled" "webhook.enabled" "crds.install" "rbac.aggregate" "podDisruptionBudget.enabled"
  "networkPolicy.enabled" "networkPolicy.apiServerPorts"
  "serviceMonitor.enabled" "serviceMonitor.interval"
  "prometheusRule.enabled" "prometheusRule.checkpointStaleAfter"
  "grafanaDashboard.enabled" "grafanaDashboard.labels"
}}
{{- $missing := list }}
{{- range $path := $required }}
{{- $value := $.Values }}
{{- range splitList "." $path }}
{{- $value = index ($value | default dict) . }}
{{- end }}
{{- if kindIs "invalid" $value }}
{{- $missing = append $missing $path }}
{{- end }}
{{- end }}
{{- if $missing }}
{{- fail (printf "Upgrade with --reset-then-reuse-values in place of --reuse-values, and do not set these keys to null. They have no value: %s" (join ", " $missing)) }}
{{- end }}
{{- if and .Values.preflight.enabled (not .Values.quarantine.retest.enabled) }}
{{- fail "preflight.enabled needs quarantine.retest.enabled" }}
{{- end }}
