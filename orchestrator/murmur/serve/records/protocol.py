"""What the server and the client of `/records` agree on."""

import re

RECORDS_PATH = "/records"
SEAL_KEY_HEADER = "murmur-seal-key"  # the public key with which the server that answers seals its sessions
PAGE_SESSIONS = 1000

SESSION_ID = re.compile("ses_[0-9a-f]{32}")
