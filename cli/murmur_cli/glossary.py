"""The words of `mur`'s help that a newcomer would not know. A page of help ends with those that it uses."""

import re

DEFINITIONS = {
    "A2A": "Agent2Agent, an open protocol for sending tasks to agents.",
    "arm": "One of the capsules that an evaluation compares.",
    "artifact": "A packaged tool, skill, hook or model driver for an agent.",
    "ATIF": "A JSON format for an agent's steps, which Harbor reads.",
    "attempt": "One try at a task, in its own copy of your folder.",
    "baseline": "The arm that the others are compared with.",
    "capsule": "An agent and what it may reach, as its manifest describes it.",
    "context": "A stored conversation, which later tasks can continue.",
    "driver": "The adapter for one provider's model API.",
    "evaluation": "A run of many cases, each a task with a check of the result.",
    "hook": "A program of yours that watches or steers a session.",
    "manifest": "The file murmur.yaml, which describes an agent and its sandbox.",
    "member": "One of a rig's agents.",
    "policy": "The list of hosts and URLs that a sandbox may reach.",
    "replica": "One of several `mur serve` that share a database.",
    "rig": "Several agents that start together, as a rig.yaml lists them.",
    "seal": "A signature over a session's record, which shows any later edit.",
    "session": "One run of a sandbox, from its start to its end.",
    "span": "One timed step of a session, in OpenTelemetry's format.",
    "Tempo": "A database of spans, which Grafana searches and draws.",
    "trace": "The record of all that happened in a session.",
    "trial": "One run of one case on one arm.",
    "turn": "One reply of the model, and the tool calls in it.",
}


def definitions_for(text: str) -> list[tuple[str, str]]:
    """The definitions of the words in a text, and of the words in those definitions."""
    used: set[str] = set()
    while new := _defined_words(text) - used:
        used |= new
        text = " ".join(DEFINITIONS[word] for word in new)
    return [row for row in DEFINITIONS.items() if row[0] in used]


def _defined_words(text: str) -> set[str]:
    """Commands, flags and keys do not count: they are names, and not words."""
    words = set(re.findall(r"\w+", re.sub(r"`[^`]*`|--[\w-]+|\w+(?:\.\w+)+", "", text).lower()))
    return {word for word in DEFINITIONS if {word.lower(), f"{word.lower()}s"} & words}
