"""Descant inside vLLM and SGLang.

The engines load `vllm/__init__.py` and `sglang/__init__.py` at every start, whether or not Descant is asked for. So
those two import next to nothing, and leave all else until the operator has named Descant.
"""

NAME = "descant"
