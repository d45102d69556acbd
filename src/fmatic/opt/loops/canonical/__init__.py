"""Passes that make loops counted, perfectly nested and fused."""
