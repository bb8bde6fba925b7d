{{- /*
No caBundle is written here. Each controller makes its own certificate and adds it, so a rendered chart holds no key, and
is the same every time. Until then, and whenever no controller answers, the API server admits the object as it is.
*/ -}}
{{- define "trainmedic.webhook" -}}
{{- $chart := index . 0 -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Ignore
timeoutSeconds: 5
clientConfig:
  service: {name: {{ include "trainmedic.name" $chart }}, namespace: {{ $chart.Release.Namespace | quote }}, path: {{ index . 1 }}}
{{- $namespaces := index . 2 }}
{{- with $chart.Values.watchNamespaces }}
{{- $namespaces = append $namespaces (dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" .) }}
{{- end }}
{{- with $namespaces }}
namespaceSelector: {matchExpressions: {{ toJson . }}}
{{- end }}
{{- end }}

{{- if .Values.webhook.enabled }}
{{- $name := include "trainmedic.name" . }}
{{- $heal := dict "key" "trainmedic.io/healing" "operator" "In" "values" (list "Heal") }}
{{- $unlabelled := dict "key" "trainmedic.io/healing" "operator" "DoesNotExist" }}
{{- if and .Values.workloads.enabled .Values.supervisor.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "trainmedic.metadata" . | nindent 2 }}
webhooks:
  {{- /* A pod's own label outranks its namespace's. */}}
  {{- range $by, $selectors := dict "pods" (list $heal list) "namespaces" (list $unlabelled (list $heal)) }}
  - name: {{ $by }}.trainmedic.io
    {{- include "trainmedic.webhook" (list $ "/pods" (last $selectors)) | nindent 4 }}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}]
    objectSelector:
      matchExpressions:
        - {{ toJson (first $selectors) }}
        - {key: trainmedic.io/owner, operator: DoesNotExist}
  {{- end }}
---
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "trainmedic.metadata" . | nindent 2 }}
webhooks:
  - name: trainingjobs.trainmedic.io
    {{- include "trainmedic.webhook" (list . "/trainingjobs" list) | nindent 4 }}
    rules:
      - {apiGroups: [trainmedic.io], apiVersions: [v1alpha1], resources: [trainingjobs], operations: [CREATE, UPDATE], scope: Namespaced}
{{- if include "trainmedic.agent.canBeConfined" . }}
---
# RBAC cannot limit a patch to one field, and a webhook that was widened would see every object in the cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "trainmedic.metadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        resourceNames: [{{ $name }}]
        operations: [UPDATE]
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  validations:
    - expression: >-
        object.webhooks.size() == oldObject.webhooks.size() && object.webhooks.all(new, oldObject.webhooks.exists(old,
          {{- range list "name" "rules" "namespaceSelector" "objectSelector" "matchConditions" "matchPolicy" "failurePolicy" "timeoutSeconds" }}
          new.?{{ . }} == old.?{{ . }} &&
          {{- end }}
          new.clientConfig.?service == old.clientConfig.?service && new.clientConfig.?url == old.clientConfig.?url))
      message: the controller may change only a caBundle
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "trainmedic.metadata" . | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
