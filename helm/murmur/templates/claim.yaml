{{- $given := .Values.persistence }}
{{- if not $given.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "murmur.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.labels" . | nindent 4 }}
  annotations: {{ merge (dict "helm.sh/resource-policy" "keep") $given.annotations | toJson }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ quote $given.size }}}
  {{- if kindIs "string" $given.storageClass }}
  storageClassName: {{ quote $given.storageClass }}
  {{- end }}
  {{- with $given.volumeName }}
  volumeName: {{ quote . }}
  {{- end }}
{{- end }}
