"""What the store holds and where: records, claims, digests and this machine's cache."""
