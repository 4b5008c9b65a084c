"""Links from a member's own item ids to a shared catalogue, by barcode, id and title."""

from fedrec.data.matching.catalogue import same_ids, shared_catalogue
from fedrec.data.matching.corrections import read_links
from fedrec.data.matching.links import Link, match
from fedrec.data.matching.report import summary

__all__ = ["Link", "match", "read_links", "same_ids", "shared_catalogue", "summary"]
