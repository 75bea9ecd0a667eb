apiVersion: v1
kind: Service
metadata:
  name: {{ include "murmur.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "murmur.selector" (list . "orchestrator") | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
