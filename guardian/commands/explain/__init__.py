"""guardian explain"""
