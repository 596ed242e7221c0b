"""guardian repair"""
