"""Tells whether a capsule is still the one that an evaluation's results are from."""

import os

from murmur.manifest.capsule import Capsule
from murmur.session.digests import path_digest, value_digest
from murmur.workspace.protected_paths import named_files


def fingerprint(capsule: Capsule) -> tuple[str | None, str]:
    """The capsule's model, and a digest of that, of the manifest's values and of the files that it names."""
    manifest = capsule.manifest
    written = manifest.inference and manifest.inference.model
    model = capsule.expand(("inference", "model"), written) if written else None
    mounted = (capsule.path(mount.source) for mount in manifest.sandbox.mounts if not mount.writable)
    inputs = (*filter(os.path.exists, named_files(capsule)), *filter(os.path.isfile, mounted))  # a folder may be huge
    return model, value_digest([repr(capsule.document.data), model, list(map(path_digest, inputs))])
