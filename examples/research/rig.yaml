# Nine capsules write a brief. One source is made to fail, and the rest must carry on without it.
#
#   mur rig test examples/research      # then open examples/research/workdir/topology.html
#
# `replies` stands in for each model, so no key is needed. To use the models that the manifests name, remove every
# `replies`, set ANTHROPIC_API_KEY, and add --record.

members:
  editor:
    manifest: editor.yaml
    calls: [researcher, analyst, writer]
    replies:
      - tool_calls: {name: send_message, input: {peer: researcher, text: Gather evidence on the build cache.}}
      - tool_calls: {name: send_message, input: {peer: analyst, text: Builds fell from 400 s to 240 s; 2 of 500 broke.}}
      - tool_calls: {name: send_message, input: {peer: writer, text: Builds take 40% less; 2 of 500 broke; no survey.}}
      - &brief Keep the cache. It cuts build time by 40%, and broke 2 builds in 500. The survey could not be read.

  researcher:
    manifest: researcher.yaml
    calls: [trials, incidents, surveys]
    replies:
      - tool_calls:
          - {name: send_message, input: {peer: trials, text: Look up the build cache.}}
          - {name: send_message, input: {peer: incidents, text: Look up the build cache.}}
          - {name: send_message, input: {peer: surveys, text: Look up the build cache.}}
      - Builds fell from 400 s to 240 s, and 2 of 500 broke. The surveys source failed.
  trials:
    manifest: source.yaml
    replies:
      - tool_calls: {name: bash, input: {command: grep cache /library/trials.txt}}
      - The median build fell from 400 s to 240 s.
  incidents:
    manifest: source.yaml
    replies:
      - tool_calls: {name: bash, input: {command: grep cache /library/incidents.txt}}
      - A stale entry broke 2 of 500 builds.
  surveys:
    manifest: source.yaml
    replies:
      - tool_calls: {name: bash, input: {command: grep cache /library/surveys.txt}}
      - 14 of 16 would keep the cache.

  analyst:
    manifest: analyst.yaml
    calls: [statistician]
    replies:
      - tool_calls: {name: send_message, input: {peer: statistician, text: Find by what share 240 is below 400.}}
      - Builds take 40% less time, and breakage is rare.
  statistician:
    manifest: statistician.yaml
    replies:
      - tool_calls: {name: bash, input: {command: "echo $(( 100 * (400 - 240) / 400 ))"}}
      - 40%

  writer:
    manifest: writer.yaml
    calls: [reviewer]
    replies:
      - tool_calls: {name: send_message, input: {peer: reviewer, text: *brief}}
      - *brief
  reviewer:
    manifest: reviewer.yaml
    replies: [Approved.]

cases:
  - name: the brief is written though a source fails
    message: Should we keep the build cache?
    given:
      surveys: failing
    expect:
      answer: {contains: [40%, survey]}
      calls:
        - editor -> researcher
        - editor -> analyst
        - editor -> writer
        - researcher -> trials
        - researcher -> incidents
        - researcher -> surveys
        - analyst -> statistician
        - writer -> reviewer
      tasks: {trials: completed, incidents: completed, surveys: failed}
      tools: {statistician: [bash], reviewer: []}
      denials: []
      max_turns: 30
