"""Spectra, log-mels and windows, batched, on any device."""
