{{- if not (include "trainmedic.agent.obstacle" .) }}
{{- $agent := .Values.agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "trainmedic.agent.metadata" . | nindent 2 }}
  namespace: {{ include "trainmedic.agent.namespace" . | quote }}
spec:
  selector:
    matchLabels:
      {{- include "trainmedic.agent.selector" . | nindent 6 }}
  # With one at a time, a single node that is down would hold up every other.
  updateStrategy: {rollingUpdate: {maxUnavailable: 25%}}
  template:
    metadata:
      labels:
        {{- include "trainmedic.merged" (list $agent.podLabels (include "trainmedic.agent.labels" .)) | nindent 8 }}
      {{- with $agent.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "trainmedic.agent.name" . }}
      enableServiceLinks: false
      # It must stay on the nodes that it has had quarantined.
      tolerations: [{operator: Exists}]
      nodeSelector: {{ merge (dict) ($agent.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toJson }}
      containers:
        - name: agent
          image: {{ include "trainmedic.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [trainmedic, agent]
          args:
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            - --host-root=/host
            - --device-dir=/dev
            {{- range $agent.driverRoots }}
            - {{ printf "--driver-root=/host%s" . | quote }}
            {{- end }}
            {{- range $code, $action := $agent.xids }}
            - --xid={{ $code }}={{ $action }}
            {{- end }}
            {{- range $code, $action := $agent.sxids }}
            - --sxid={{ $code }}={{ $action }}
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- /* Where NVIDIA's runtime is the default, these variables would fail the pod on a node with a lost GPU. */}}
            {{- if $agent.runtimeClassName }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- end }}
            {{- range $agent.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $agent.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          # Nothing less opens /dev/kmsg and the GPUs' devices without being allocated a GPU.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            # The driver's library and device nodes may appear here after this pod has started. The journal is here too.
            - name: host
              mountPath: /host
              readOnly: true
              mountPropagation: {{ $agent.mountPropagation }}
      volumes:
        - name: host
          hostPath: {path: /}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $field := list "runtimeClassName" "affinity" "priorityClassName" }}
      {{- with get $agent $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
{{- end }}
