"""Verifies each envelope of an exported ledger with securesystemslib, and prints who signed it."""

import hashlib
import json
import sys
from pathlib import Path

from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

roles = {}
for file in Path(sys.argv[2]).glob("*.pub"):
    public = load_pem_public_key(file.read_bytes())
    key = SSlibKey.from_crypto(public, keyid=hashlib.sha256(public.public_bytes_raw()).hexdigest())
    roles[file.stem] = key

signers, parent = [], ""
for line in Path(sys.argv[1]).read_text().splitlines():
    envelope = Envelope.from_dict(json.loads(line))
    accepted = envelope.verify(list(roles.values()), 1)
    statement = json.loads(envelope.payload)
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert statement["predicate"]["parent"] == parent
    parent = hashlib.sha256(line.encode()).hexdigest()
    signers += [role for role, key in roles.items() if key.keyid in accepted]
print(*signers)
