name: worker
version: "0.1.0"

artifacts:
  - {name: murmur-driver-anthropic, version: "1.0.0", runtime: driver}

inference:
  driver: {artifact: murmur-driver-anthropic}
  endpoint: https://api.anthropic.com
  model: claude-sonnet-5
  api_key: ${ANTHROPIC_API_KEY}
  system_prompt: >-
    Work out what you are asked with bash, and answer with the number alone.

capabilities:
  shell: {allow: [bash]}
