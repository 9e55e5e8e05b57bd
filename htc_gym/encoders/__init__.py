"""Encoders turn documents into the document part of an observation."""
