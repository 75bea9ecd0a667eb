name: editor
version: "0.1.0"

artifacts:
  - {name: murmur-driver-anthropic, version: "1.0.0", runtime: driver}

inference:
  driver: {artifact: murmur-driver-anthropic}
  endpoint: https://api.anthropic.com
  model: claude-sonnet-5
  api_key: ${ANTHROPIC_API_KEY}
  system_prompt: >-
    You run a small research desk. Have the researcher gather evidence, the analyst weigh it, and the writer
    draft a brief. Pass on all that each needs, and answer with the brief.
