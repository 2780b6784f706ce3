"""What a call requests: scores, options and fallbacks.

`registry` lists the scores, `requirements` the statistics that they read, and `options` the options
that they share. `request` validates a call's names and options into a `Request`. `undefined_values`
applies the fallbacks, and `serialization` has the helpers that all saved states share.
"""
