{{/*
How many replicas there may be, and where they keep what they share. `helm upgrade --reuse-values` brings no default
for a value that the old release lacked, so each of these values is read in a way that allows for its absence.
*/}}

{{- define "murmur.persistenceMode" -}}
{{- .Values.persistence.mode | default "exclusive" -}}
{{- end -}}

{{- define "murmur.claim" -}}
{{- .Values.persistence.existingClaim | default (include "murmur.name" .) -}}
{{- end -}}

{{/* Not empty if two orchestrators may run at once, as they do in a rolling update. */}}
{{- define "murmur.rolls" -}}
{{- if ne (include "murmur.persistenceMode" .) "exclusive" }}true{{ end -}}
{{- end -}}

{{/* Not empty if the release is to keep several replicas. */}}
{{- define "murmur.several" -}}
{{- if or (gt (int .Values.replicas) 1) (.Values.autoscaling).enabled }}true{{ end -}}
{{- end -}}

{{/* Refuses values under which replicas would disagree, or something would be lost with a Pod. */}}
{{- define "murmur.checkReplicas" -}}
{{- $mode := include "murmur.persistenceMode" . -}}
{{- $several := include "murmur.several" . -}}
{{- $rolls := include "murmur.rolls" . -}}
{{- if and (or $several $rolls) (not (.Values.database).secret) -}}
{{- $what := ternary "more than one replica, or autoscaling," (printf "persistence.mode %s" $mode) (not (empty $several)) -}}
{{- fail (printf "%s needs a database: set database.secret to an existing Secret that holds a postgresql:// URL" $what) -}}
{{- else if and $several (not $rolls) -}}
{{- fail "replicas cannot share an exclusive claim: set persistence.mode to none, with a bucket, or to shared, with ReadWriteMany storage" -}}
{{- else if and (.Values.bucket).secret (not (.Values.bucket).url) -}}
{{- fail "bucket.secret needs bucket.url, such as s3://BUCKET/PREFIX" -}}
{{- else if and (eq $mode "none") (not (.Values.bucket).url) -}}
{{- fail "with persistence.mode none, traces would go with their Pod: set bucket.url" -}}
{{- else if and $rolls (not .Values.sealKeySecret) -}}
{{- fail "each replica would seal with a key of its own, and take it along: set sealKeySecret" -}}
{{- end -}}
{{- if and $rolls .Release.IsUpgrade -}}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace (include "murmur.name" .) -}}
{{- if and $running (not (contains "MURMUR_DATABASE" (toJson $running.spec.template))) -}}
{{- fail "this release keeps its tasks on its claim: first upgrade with database.secret alone, which imports them, and then set replicas and persistence.mode" -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "murmur.databaseEnv" -}}
- name: MURMUR_DATABASE
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.database.secret }}, key: {{ .Values.database.key | default "url" | quote }}}
{{- end -}}

{{/* The seconds for which a replica that is told to stop still takes new work. */}}
{{- define "murmur.stopDelay" -}}
{{- if include "murmur.rolls" . }}{{ dig "stopDelaySeconds" 5 .Values.serve | int }}{{ else }}0{{ end -}}
{{- end -}}
