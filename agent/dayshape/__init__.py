"""A home load forecaster: what kind of day was that, and what will tomorrow use?"""
