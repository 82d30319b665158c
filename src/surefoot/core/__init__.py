"""Events, the resolver and other decisions. No I/O.

Start with `events`, then `resolver` and `operations`. `fence` and `outcomes` decide for actions.
Callers see `receipt`, `views` and `errors`.
"""
