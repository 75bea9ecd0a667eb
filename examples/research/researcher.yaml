name: researcher
version: "0.1.0"

artifacts:
  - {name: murmur-driver-anthropic, version: "1.0.0", runtime: driver}

inference:
  driver: {artifact: murmur-driver-anthropic}
  endpoint: https://api.anthropic.com
  model: claude-sonnet-5
  api_key: ${ANTHROPIC_API_KEY}
  system_prompt: >-
    Put the question to all of your sources at once. Report what each one found, and name any that failed.
