{{- $name := include "murmur.name" . }}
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
  # A session lives in the process that started it, and a new server deletes its release's Pods.
  replicas: 1
  strategy: {type: Recreate}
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
      # Beyond the drain, it needs time to close traces and delete Pods.
      terminationGracePeriodSeconds: {{ add .Values.serve.drainSeconds 30 }}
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
            - --sessions=/var/lib/murmur/workdir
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
          workingDir: /var/lib/murmur
          env:
            - {name: HOME, value: /var/lib/murmur}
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
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/murmur}
            - {name: tmp, mountPath: /tmp}
            - {name: tokens, mountPath: /etc/murmur/tokens, readOnly: true}
            {{- range $capsule, $_ := .Values.capsules }}
            - {name: capsule-{{ $capsule }}, mountPath: /etc/murmur/capsules/{{ $capsule }}, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default $name | quote }}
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
