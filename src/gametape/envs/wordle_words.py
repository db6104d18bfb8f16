"""Wordle's default word list, used when `env.options.words` is not set."""

WORDS = """
about adult agent alarm apple beach black brave bread brick cabin candy chair chest cloud
crane dance dream drink eagle earth field flame floor fresh fruit ghost giant glass grape
green heart honey horse house juice knife laugh lemon light lunch magic march metal money
mouse music night noise ocean olive paint paper party peach piano pilot plant queen quiet
radio river robot round salad shark sheep shirt smile snake solid space stone storm sugar
table tiger toast train truck uncle under value video voice watch water whale world youth
"""
