"""Keeps a rule from acting on a forged record.

Anyone who may write a Secret can write a record, so a record is only a claim. The daemon compares each deployed record
with the cluster, and a rule writes only the documents that were then in effect on the release's own objects.
"""
