{{- /* The steps for which a node is handed over, as JSON: the preset's, and over those the administrator's own. */}}
{{- define "trainmedic.repair.hooks" -}}
{{- $hooks := dict }}
{{- if .Values.repair.enabled }}
{{- $preset := get (.Files.Get "repair-presets.yaml" | fromYaml) (.Values.repair.preset | default "") | default dict }}
{{- range $step := list "reset" "reboot" "replace" }}
{{- with get $.Values.repair $step | default (get $preset $step) }}
{{- $_ := set $hooks (title $step) . }}
{{- end }}
{{- end }}
{{- if not $hooks }}
{{- fail "repair.enabled needs repair.preset, or one of repair.reset, repair.reboot and repair.replace" }}
{{- end }}
{{- end }}
{{- toJson $hooks }}
{{- end }}
