{{- $name := include "murmur.name" . }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "murmur.selector" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "murmur.pod" . | nindent 2 }}
  serviceAccountName: {{ $name }}
  restartPolicy: Never
  containers:
    - name: test
      {{- include "murmur.container" . | nindent 6 }}
      command:
        - python3
        - -uc
        - |
          import os, sys, httpx

          host = os.environ["{{ $name | upper | replace "-" "_" }}_SERVICE_HOST"]
          client = httpx.Client(base_url=httpx.URL(scheme="http", host=host, port={{ .Values.service.port }}), timeout=30)
          client.get("/readyz").raise_for_status()
          for capsule in {{ keys .Values.capsules | sortAlpha | toJson }}:
              path = f"/capsules/{capsule}/"
              card = client.get(f"{path}.well-known/agent-card.json")
              {{- if .Values.serve.sandboxes }}
              if card.status_code == 404:  # it has no agent, and is only a template for sandboxes
                  path, card = "/sandboxes", client.get("/openapi.json")
              {{- end }}
              card.raise_for_status()
              if client.post(path, json={}).status_code != 401:
                  sys.exit(f"{capsule} does not refuse a call that has no token")
              print(f"{capsule} is served, and needs a token")
          # With the orchestrator's rights and settings, and no model.
          os.execvp("mur", ["mur", "exec", "--", "echo", "a sandbox runs, and its network is closed"])
      workingDir: /tmp
      env:
        - {name: HOME, value: /var/lib/murmur}
        {{- include "murmur.engineEnv" . | nindent 8 }}
      volumeMounts:
        - {name: home, mountPath: /var/lib/murmur}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: home, emptyDir: {}}
    - {name: tmp, emptyDir: {}}
