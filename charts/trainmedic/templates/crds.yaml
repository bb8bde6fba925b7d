{{- /*
The CRDs are templates, and not in crds/, so that `helm upgrade` updates them. They outlive the release, since deleting
one would delete every job. One that was installed some other way is left to its owner.
Argo CD renders with no cluster to look at, and has its own words for "keep".
*/ -}}

{{- /* Takes a part of a schema and the values for it, and makes them its defaults. */ -}}
{{- define "trainmedic.setDefaults" -}}
{{- $schema := first . }}
{{- range $name, $value := last . }}
{{- $field := index $schema.properties $name }}
{{- if and (hasKey $field "properties") (hasKey $field "default") }}
{{- include "trainmedic.setDefaults" (list $field $value) }}
{{- else }}
{{- $_ := set $field "default" $value }}
{{- end }}
{{- end }}
{{- end }}

{{- $needsCrd := not (empty (.Values.jobDefaults | default dict).healing) }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $installed := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $crd.metadata.name }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $installed }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $installed }}
{{- if or (not $installed) (and (eq $release $.Release.Name) (eq $namespace $.Release.Namespace)) }}
{{- $_ := set $crd.metadata "annotations" $keep }}
{{- if and $needsCrd (eq $crd.spec.names.kind "TrainingJob") }}
{{- include "trainmedic.setDefaults" (list (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec $.Values.jobDefaults) }}
{{- $needsCrd = false }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
{{- if $needsCrd }}
{{- fail "jobDefaults become the defaults of the TrainingJob CRD, so this release must own it. See crds.install." }}
{{- end }}
