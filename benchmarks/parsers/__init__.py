"""What parsing costs, beside vLLM's, SGLang's and openai-harmony's parsers."""
