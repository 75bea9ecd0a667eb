name: until-tests-pass
version: 0.1.0
runtime: hook
description: Runs the tests when the agent says that it is done, and sends it back if they fail.
binding: on-task-end
commit_policy: reopen-task
