"""Sizes and other integers as symbols: ranges, divisors, remainders and relations."""
