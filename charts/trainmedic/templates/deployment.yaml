apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "trainmedic.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ int .Values.replicas }}
  # An old pod may go before a new one is ready, so an update needs no spare room and no second node.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "trainmedic.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "trainmedic.merged" (list .Values.podLabels (include "trainmedic.labels" .)) | nindent 8 }}
      annotations:
        {{- $checksum := toYaml .Values.rules | sha256sum | printf "checksum/rules: %q" }}
        {{- include "trainmedic.merged" (list .Values.podAnnotations $checksum) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "trainmedic.name" . }}
      enableServiceLinks: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "trainmedic.selector" . | nindent 14 }}
          # Pods that an update is about to remove do not count.
          matchLabelKeys: [pod-template-hash]
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: {{ include "trainmedic.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [trainmedic, controller]
          args:
            - --image={{ include "trainmedic.image" . }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --helper-timeout={{ .Values.helper.timeout }}
            - {{ printf "--helper-resources=%s" (toJson (.Values.helper.resources | default dict)) | quote }}
            {{- with .Values.sidecar }}
            - --{{ if not .enabled }}no-{{ end }}sidecar
            - --sidecar-poll-interval={{ .pollInterval }}
            - --sidecar-max-bandwidth={{ int .maxBandwidth }}
            - {{ printf "--sidecar-resources=%s" (toJson (.resources | default dict)) | quote }}
            {{- end }}
            - --{{ if not .Values.supervisor.enabled }}no-{{ end }}supervisor
            - --stalled-after={{ .Values.supervisor.stalledAfter }}
            - --straggling-after={{ .Values.supervisor.stragglingAfter }}
            - --notify-host={{ include "trainmedic.name" . }}.{{ .Release.Namespace }}.svc
            - --notify-port=8081
            {{- if .Values.webhook.enabled }}
            - --webhook-port=10250
            - --webhook-name={{ include "trainmedic.name" . }}
            {{- end }}
            {{- with (.Values.jobDefaults | default dict).healing }}
            - {{ printf "--job-defaults=%s" (dict "healing" . | toJson | replace "$" "$$") | quote }}
            {{- end }}
            {{- /* YAML reads a bare Off as false. */}}
            - --quarantine-mode={{ .Values.quarantine.mode | default "Off" }}
            - --quarantine-max-nodes={{ .Values.quarantine.maxNodes }}
            - --suspect-ttl={{ .Values.quarantine.suspectTTL }}
            - --quarantine-max-returns={{ .Values.quarantine.maxReturns }}
            - --quarantine-return-window={{ .Values.quarantine.returnWindow }}
            - --taint-key={{ .Values.quarantine.taintKey }}
            - {{ printf "--node-conditions=%s" (toJson (.Values.quarantine.conditions | default list)) | quote }}
            - --retest-priority-class={{ include "trainmedic.name" . }}-test
            - --memtest-priority-class={{ include "trainmedic.name" . }}-memtest
            {{- with .Values.quarantine.retest }}
            - --{{ if not .gpus }}no-{{ end }}retest-gpus
            {{- with .runtimeClassName }}
            - --retest-runtime-class={{ . }}
            {{- end }}
            - --{{ if not .enabled }}no-{{ end }}retest
            - --retest-timeout={{ .timeout }}
            - --retest-memory={{ .memory }}
            {{- with .podSpec }}
            {{- /* The kubelet would otherwise expand a $(NAME) that is meant for the re-test's pod. */}}
            - {{ printf "--retest-pod-spec=%s" (toJson . | replace "$" "$$") | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.preflight.enabled }}
            - --preflight
            - {{ printf "--preflight-nodes=%s" (toJson (.Values.preflight.nodeSelector | default dict)) | quote }}
            {{- end }}
            - {{ printf "--repair-hooks=%s" (include "trainmedic.repair.hooks" . | replace "$" "$$") | quote }}
            {{- with .Values.repair }}
            {{- if or .skipReboot (and .enabled (eq (.preset | default "") "Karpenter") (not .reboot)) }}
            - --repair-skip-reboot
            {{- end }}
            - --repair-reset-timeout={{ .resetTimeout }}
            - --repair-max-per-hour={{ int .maxPerHour }}
            - --repair-max-nodes={{ .maxNodes }}
            - --repair-window={{ .window }}
            {{- end }}
            {{- range .Values.imagePullSecrets }}
            - --retest-pull-secret={{ .name }}
            - --helper-pull-secret={{ .name }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
            - --{{ if not .Values.workloads.enabled }}no-{{ end }}workloads
            {{- with .Values.workloads.kinds }}
            - {{ printf "--workload-kinds=%s" (toJson .) | quote }}
            {{- end }}
            {{- range .Values.jobLabels }}
            - --job-label={{ . }}
            {{- end }}
            - --lease-namespace={{ .Release.Namespace }}
            # The pod's name, so that a restarted container takes its own Lease back at once.
            - --identity=$(POD_NAME)
            - --host=
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.rules }}
            - --rules=/etc/trainmedic/rules.yaml
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: notify, containerPort: 8081}
            # It has the kubelet's number, since clouds let the API server reach that port on private nodes.
            - {name: webhook, containerPort: 10250}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- if .Values.rules }}
          volumeMounts:
            - {name: rules, mountPath: /etc/trainmedic, readOnly: true}
      volumes:
        - name: rules
          configMap: {name: {{ include "trainmedic.name" . }}}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
