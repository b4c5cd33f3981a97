"""Repositories of snapshots. The core has packs and listings; records and claims are here."""
