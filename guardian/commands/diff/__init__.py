"""guardian diff"""
