{{- $name := include "murmur.name" . }}
{{- $mode := include "murmur.persistenceMode" . }}
{{- /* Replicas that share a claim keep only the sessions on it, and each has a home folder of its own. */}}
{{- $folder := ternary "/srv/murmur" "/var/lib/murmur" (eq $mode "shared") }}
{{- $stopDelay := include "murmur.stopDelay" . | int }}
{{- include "murmur.checkReplicas" . }}
{{- if and .Values.serve.images (not .Values.serve.sandboxes) }}
{{- fail "serve.images lists the images that a caller's sandbox may have: set serve.sandboxes too" }}
{{- end }}
{{- if and .Values.stack.enabled .Values.collector.endpoint }}
{{- fail "spans go to one place: set collector.endpoint or stack.enabled, not both" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.annotations }}
spec:
  {{- if not (.Values.autoscaling).enabled }}
  replicas: {{ .Values.replicas | default 1 | int }}
  {{- else }}
  {{- with lookup "apps/v1" "Deployment" .Release.Namespace $name }}
  # As many as there are. To leave the field out would reset it to 1, and so end sessions.
  replicas: {{ int .spec.replicas }}
  {{- end }}
  {{- end }}
  {{- if include "murmur.rolls" . }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  {{- else }}
  # The claim takes one server at a time.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "murmur.selector" (list . "orchestrator") | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "murmur.selector" (list . "orchestrator") | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ merge (dict "checksum/capsules" (toJson .Values.capsules | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "murmur.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      # Beyond the drain, it needs time to close traces, delete Pods and send the last records.
      terminationGracePeriodSeconds: {{ add $stopDelay .Values.serve.drainSeconds 45 }}
      {{- if and (.Values.database).secret (eq $mode "exclusive") }}
      initContainers:
        # Moves the tasks and conversations of a release that had no database, once.
        - name: import
          {{- include "murmur.container" . | nindent 10 }}
          command: [sh, -c, "[ -e .imported ] || { mur database import && touch .imported; }"]
          workingDir: /var/lib/murmur
          env:
            - {name: HOME, value: /var/lib/murmur}
            {{- include "murmur.databaseEnv" . | nindent 12 }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/murmur}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      {{- end }}
      containers:
        - name: orchestrator
          {{- include "murmur.container" . | nindent 10 }}
          args:
            - serve
            {{- range $capsule, $_ := .Values.capsules }}
            - /etc/murmur/capsules/{{ $capsule }}
            {{- end }}
            - --engine=kubernetes
            - --bind=0.0.0.0
            - --port=8080
            - --sessions={{ $folder }}/workdir
            - --tokens=/etc/murmur/tokens
            - --max-sessions={{ int .Values.serve.maxSessions }}
            - --warm={{ int .Values.serve.warm }}
            - --idle-seconds={{ int .Values.serve.idleSeconds }}
            - --drain-seconds={{ int .Values.serve.drainSeconds }}
            {{- with include "murmur.publicUrl" . }}
            - {{ printf "--public-url=%s" . | quote }}
            {{- end }}
            {{- if .Values.serve.auditStdout }}
            - --audit-stdout
            {{- end }}
            {{- if .Values.serve.sandboxes }}
            - --sandboxes
            {{- end }}
            {{- range .Values.serve.images }}
            - {{ printf "--image=%s" . | quote }}
            {{- end }}
            {{- if (.Values.database).secret }}
            - --lease-seconds={{ .Values.serve.leaseSeconds | default 15 | int }}
            {{- end }}
            {{- with (.Values.bucket).url }}
            - {{ printf "--bucket=%s" . | quote }}
            {{- end }}
            {{- if eq $mode "none" }}
            - --remove-sent
            {{- end }}
          workingDir: {{ $folder }}
          {{- with (.Values.bucket).secret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          env:
            - {name: HOME, value: /var/lib/murmur}
            {{- if (.Values.database).secret }}
            {{- include "murmur.databaseEnv" . | nindent 12 }}
            {{- end }}
            {{- include "murmur.engineEnv" . | nindent 12 }}
            {{- with ternary (printf "http://%s-tempo:4318" $name) .Values.collector.endpoint .Values.stack.enabled }}
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: {{ quote . }}
            {{- end }}
            {{- range $variable, $source := .Values.keys }}
            - name: {{ quote $variable }}
              valueFrom:
                secretKeyRef: {name: {{ quote $source.secret }}, key: {{ quote $source.key }}}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, because a restart ends every session.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          {{- if $stopDelay }}
          # Nodes and ingresses go on sending calls to a Pod for a moment after it is told to stop.
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote $stopDelay }}]}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/murmur}
            {{- if .Values.sealKeySecret }}
            # Mounted by itself, or the runtime would make it for the mount below, and only root could write to it.
            - {name: data, mountPath: /var/lib/murmur/.murmur, subPath: .murmur}
            - {name: seal-key, mountPath: /var/lib/murmur/.murmur/keys, readOnly: true}
            {{- end }}
            {{- if eq $mode "shared" }}
            - {name: shared, mountPath: {{ $folder }}}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
            # With no subPath, so that a change to the Secret reaches the running server.
            - {name: tokens, mountPath: /etc/murmur/tokens, readOnly: true}
            {{- range $capsule, $_ := .Values.capsules }}
            - {name: capsule-{{ $capsule }}, mountPath: /etc/murmur/capsules/{{ $capsule }}, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- if ne $mode "exclusive" }}
        - name: data
          emptyDir: {}
        {{- end }}
        {{- if ne $mode "none" }}
        - name: {{ ternary "shared" "data" (eq $mode "shared") }}
          persistentVolumeClaim:
            claimName: {{ include "murmur.claim" . | quote }}
        {{- end }}
        {{- with .Values.sealKeySecret }}
        - name: seal-key
          secret:
            secretName: {{ quote . }}
            items: [{key: seal.key, path: seal.key}]
        {{- end }}
        - name: tmp
          emptyDir: {}
        - name: tokens
          secret:
            secretName: {{ required "set tokensSecret: an existing Secret with a key for each caller, which holds its token" .Values.tokensSecret | quote }}
        {{- range $capsule, $given := .Values.capsules }}
        - name: capsule-{{ $capsule }}
          configMap:
            name: {{ $name }}-capsule-{{ $capsule }}
            items:
              - {key: murmur.yaml, path: murmur.yaml}
              {{- range $path, $_ := $given.files }}
              - {key: {{ include "murmur.fileKey" $path | quote }}, path: {{ quote $path }}}
              {{- end }}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
