{{/* Short enough that each suffix still fits in 63 characters. */}}
{{- define "murmur.name" -}}
{{- ternary .Release.Name (printf "%s-murmur" .Release.Name) (contains "murmur" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "murmur.sandboxNamespace" -}}
{{- $stem := list .Release.Namespace .Release.Name | uniq | join "-" -}}
{{- if gt (len $stem) 53 -}}
{{- $stem = printf "%s-%s" (trunc 44 $stem) (sha256sum $stem | trunc 8) -}}
{{- end -}}
{{- $name := .Values.sandbox.namespace | default (printf "%s-sandboxes" $stem) -}}
{{- if eq $name .Release.Namespace -}}
{{- fail "sandbox.namespace must not be the release's own: the right to create Pods there would reach every Secret in it" -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "murmur.image" -}}
{{- $repository := required "set image.repository: build images/orchestrator and push it" .Values.image.repository -}}
{{- if regexMatch "[:@]" (base $repository) -}}
{{- fail "image.repository takes no tag or digest: put that in image.tag" -}}
{{- end -}}
{{- printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) -}}
{{- end -}}

{{- define "murmur.publicUrl" -}}
{{- if .Values.serve.publicUrl -}}
{{- trimSuffix "/" .Values.serve.publicUrl -}}
{{- else if .Values.ingress.enabled -}}
{{- printf "%s://%s" (ternary "http" "https" (empty .Values.ingress.tlsSecret)) .Values.ingress.host -}}
{{- end -}}
{{- end -}}

{{- define "murmur.labels" -}}
app.kubernetes.io/name: murmur
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes a list: the root, and the component. */}}
{{- define "murmur.selector" -}}
app.kubernetes.io/name: murmur
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}
