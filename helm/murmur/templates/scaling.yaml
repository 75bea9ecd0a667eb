{{- $name := include "murmur.name" . }}
{{- $budget := .Values.disruptionBudget | default dict }}
{{- /* With one replica, a budget would either protect nothing or keep its node from being drained. */}}
{{- if and (include "murmur.several" .) (dig "enabled" true $budget) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ dig "maxUnavailable" 1 $budget | toJson }}
  selector:
    matchLabels: {{- include "murmur.selector" (list . "orchestrator") | nindent 6 }}
{{- end }}
{{- if (.Values.autoscaling).enabled }}
{{- $given := .Values.autoscaling }}
{{- $least := required "set autoscaling.minReplicas" $given.minReplicas | int }}
{{- $most := required "set autoscaling.maxReplicas" $given.maxReplicas | int }}
{{- if gt $least $most }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ $least }}
  maxReplicas: {{ $most }}
  {{- range $key := list "metrics" "behavior" }}
  {{- with get $given $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
{{- end }}
