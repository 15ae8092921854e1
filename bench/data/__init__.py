"""Editions as tables; folder to clip table; audio; download; simulation."""
