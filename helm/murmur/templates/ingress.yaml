{{- if .Values.ingress.enabled }}
{{- $host := required "set ingress.host" .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "murmur.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          # Not /, because /metrics needs no token.
          {{- $paths := list "/capsules" "/records" }}
          {{- if .Values.serve.sandboxes }}
          {{- $paths = concat $paths (list "/sandboxes" "/openapi.json") }}
          {{- end }}
          {{- range $paths }}
          - path: {{ . }}
            {{- /* Some controllers refuse a dot in a path of any other type. */}}
            pathType: {{ ternary "ImplementationSpecific" "Prefix" (contains "." .) }}
            backend:
              service:
                name: {{ include "murmur.name" $ }}
                port: {name: http}
          {{- end }}
{{- end }}
