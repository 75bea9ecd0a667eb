# A lead hands a sum to a worker, which does it in its own sandbox.
#
#   mur rig test examples/two-capsules
#
# `replies` stands in for each model, so no key is needed. To use the models that the manifests name, remove every
# `replies`, set ANTHROPIC_API_KEY, and add --record.

members:
  lead:
    manifest: lead
    calls: [worker]
    replies:
      - tool_calls: {name: send_message, input: {peer: worker, text: Add up the numbers from 1 to 100.}}
      - The worker makes it 5050.
  worker:
    manifest: worker
    replies:
      - tool_calls: {name: bash, input: {command: "echo $(( $(seq -s + 100) ))"}}
      - "5050"

cases:
  - name: the lead delegates the sum
    message: What is the sum of the numbers from 1 to 100?
    expect:
      answer: {contains: "5050"}
      calls: [lead -> worker]
      tools: {lead: [send_message], worker: [bash]}
      denials: []
      max_turns: 6

  - name: the lead outlives a dead worker
    message: What is the sum of the numbers from 1 to 100?
    given:
      worker: dead
      lead:
        replies:
          - tool_calls: {name: send_message, input: {peer: worker, text: Add up the numbers from 1 to 100.}}
          - I could not reach the worker.
    expect:
      answer: {contains: worker}
      calls: [lead -> worker]
      tasks: {lead: completed, worker: []}
