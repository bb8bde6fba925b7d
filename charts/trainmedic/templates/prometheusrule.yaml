{{- $values := .Values.prometheusRule }}
{{- if $values.enabled }}

{{- $staleAfter := 0 }}
{{- range regexFindAll "[0-9]+[hms]" $values.checkpointStaleAfter -1 }}
{{- $unit := get (dict "h" 3600 "m" 60 "s" 1) (trunc -1 .) }}
{{- $staleAfter = add $staleAfter (mul (regexFind "[0-9]+" . | atoi) $unit) }}
{{- end }}

{{- $perJob := "(namespace," }}
{{- range .Values.jobLabels }}
{{- $perJob = printf "%s label_%s," $perJob (regexReplaceAll "[^A-Za-z0-9]" . "_") }}
{{- end }}

{{- $disabled := $values.disabled | default list }}
{{- $runbooks := $values.runbookUrl | default "docs/tasks/runbooks.md" }}
{{- $groups := list }}
{{- $known := list }}
{{- range $group := (.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
{{- $known = append $known $rule.alert }}
{{- if eq $rule.alert "TrainmedicCheckpointStale" }}
{{- $_ := set $rule "expr" (regexReplaceAll "[0-9]+$" $rule.expr (toString $staleAfter)) }}
{{- end }}
{{- if has "TrainmedicJobsFailAlike" $disabled }}
{{- /* Nothing would stand in for the alerts of the jobs that share a cause. */}}
{{- $_ := set $rule "expr" (replace "unless on (namespace, cause) trainmedic_failing_jobs > 1" "" $rule.expr) }}
{{- end }}
{{- $_ := set $rule "expr" (replace "(namespace," $perJob $rule.expr) }}
{{- $_ := set $rule "labels" (merge (dict) ($values.alertLabels | default dict) $rule.labels) }}
{{- $_ := set $rule.annotations "runbook_url" (replace "docs/tasks/runbooks.md" $runbooks $rule.annotations.runbook_url) }}
{{- if not (has $rule.alert $disabled) }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- end }}
{{- if and $rules (or $.Values.agent.enabled (ne $group.name "trainmedic-agents")) }}
{{- $groups = append $groups (set $group "rules" $rules) }}
{{- end }}
{{- end }}

{{- range $disabled }}
{{- if not (has . $known) }}
{{- fail (printf "prometheusRule.disabled: there is no alert %q. The alerts are %s" . (join ", " $known)) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "trainmedic.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "trainmedic.labels" . | fromYaml) ($values.labels | default dict) | toYaml | nindent 4 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
