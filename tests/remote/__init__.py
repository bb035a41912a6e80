"""Tests of remote locations, against servers that they start on loopback."""
