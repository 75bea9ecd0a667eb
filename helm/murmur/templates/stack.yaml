{{- if .Values.stack.enabled }}
{{- $name := include "murmur.name" . }}
{{- $config := dict }}
{{- range $path, $content := .Files.Glob "files/*" }}
{{- $_ := set $config (base $path) (toString $content) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-stack
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.labels" . | nindent 4 }}
data: {{ toJson $config }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-stack
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "murmur.selector" (list . "stack") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "murmur.selector" (list . "stack") | nindent 8 }}
      annotations:
        checksum/config: {{ toJson $config | sha256sum | quote }}
    spec:
      {{- include "murmur.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The name that Grafana's data source has for Tempo.
      hostAliases:
        - {ip: 127.0.0.1, hostnames: [tempo]}
      containers:
        - name: tempo
          image: {{ quote .Values.stack.tempo.image }}
          args: ["-config.file=/etc/tempo.yaml"]
          resources: {{ toJson .Values.stack.tempo.resources }}
          {{- include "murmur.locked" . | nindent 10 }}
          ports:
            - {name: otlp, containerPort: 4318}
            - {name: query, containerPort: 3200}
          readinessProbe:
            httpGet: {path: /ready, port: query}
          volumeMounts:
            - {name: config, subPath: tempo.yaml, mountPath: /etc/tempo.yaml}
            - {name: tempo, mountPath: /var/tempo}
            - {name: tmp, mountPath: /tmp}
        - name: grafana
          image: {{ quote .Values.stack.grafana.image }}
          resources: {{ toJson .Values.stack.grafana.resources }}
          {{- include "murmur.locked" . | nindent 10 }}
          env:
            # There is no login, so the only way in is `kubectl port-forward`.
            - {name: GF_SERVER_HTTP_ADDR, value: 127.0.0.1}
            - {name: GF_AUTH_ANONYMOUS_ENABLED, value: "true"}
            - {name: GF_AUTH_ANONYMOUS_ORG_ROLE, value: Admin}
            - {name: GF_USERS_VIEWERS_CAN_EDIT, value: "true"}
            - {name: GF_AUTH_DISABLE_LOGIN_FORM, value: "true"}
            - {name: GF_ANALYTICS_REPORTING_ENABLED, value: "false"}
            - {name: GF_ANALYTICS_CHECK_FOR_UPDATES, value: "false"}
            - {name: GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH, value: /etc/grafana/dashboards/sessions.json}
          volumeMounts:
            - {name: config, subPath: datasources.yaml, mountPath: /etc/grafana/provisioning/datasources/murmur.yaml}
            - {name: config, subPath: dashboards.yaml, mountPath: /etc/grafana/provisioning/dashboards/murmur.yaml}
            - {name: config, subPath: sessions.json, mountPath: /etc/grafana/dashboards/sessions.json}
            - {name: grafana, mountPath: /var/lib/grafana}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: {{ $name }}-stack}}
        - {name: grafana, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: tempo
          {{- with .Values.stack.existingClaim }}
          persistentVolumeClaim: {claimName: {{ quote . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-tempo
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.labels" . | nindent 4 }}
spec:
  selector: {{- include "murmur.selector" (list . "stack") | nindent 4 }}
  ports:
    - {name: otlp, port: 4318, targetPort: otlp}
---
# Tempo has no login either, and spans hold every caller's commands.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-stack
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "murmur.selector" (list . "stack") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: otlp}]
      from:
        - podSelector:
            matchLabels: {{- include "murmur.selector" (list . "orchestrator") | nindent 14 }}
{{- end }}
