name: demo
version: "0.1.0"

artifacts:
  - {name: murmur-driver-script, version: "1.0.0", runtime: driver}

inference:
  driver:
    artifact: murmur-driver-script
    config: {script: script.yaml}

capabilities:
  shell:
    allow: [bash]
  network:
    allow: ["localhost:$listed"]

sandbox:
  image: $image

trace:
  capture: content
