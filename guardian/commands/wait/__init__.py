"""guardian wait"""
