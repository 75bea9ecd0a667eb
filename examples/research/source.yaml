name: source
version: "0.1.0"

artifacts:
  - {name: murmur-driver-anthropic, version: "1.0.0", runtime: driver}

inference:
  driver: {artifact: murmur-driver-anthropic}
  endpoint: https://api.anthropic.com
  model: claude-sonnet-5
  api_key: ${ANTHROPIC_API_KEY}
  system_prompt: >-
    You keep one file in /library, named after you. Search it, and quote what bears on the question.

capabilities:
  shell: {allow: [bash]}

sandbox:
  mounts: [{source: ./library, target: /library}]
