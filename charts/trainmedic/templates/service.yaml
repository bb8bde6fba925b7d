apiVersion: v1
kind: Service
metadata:
  {{- include "trainmedic.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    {{- include "trainmedic.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    - {name: notify, port: 8081, targetPort: notify}
    - {name: webhook, port: 443, targetPort: webhook}
