{{- $given := .Values.persistence }}
{{- $mode := include "murmur.persistenceMode" . }}
{{- if not (or $given.existingClaim (eq $mode "none")) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "murmur.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.labels" . | nindent 4 }}
  annotations: {{ merge (dict "helm.sh/resource-policy" "keep") $given.annotations | toJson }}
spec:
  accessModes: [{{ ternary "ReadWriteMany" "ReadWriteOnce" (eq $mode "shared") }}]
  resources:
    requests: {storage: {{ quote $given.size }}}
  {{- if kindIs "string" $given.storageClass }}
  storageClassName: {{ quote $given.storageClass }}
  {{- end }}
  {{- with $given.volumeName }}
  volumeName: {{ quote . }}
  {{- end }}
{{- end }}
