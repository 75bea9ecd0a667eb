name: refuse-commands
version: 0.1.0
runtime: hook
description: Denies a command that matches one of the patterns in its config.
binding: on-shell
commit_policy: deny
