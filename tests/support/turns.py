"""Raw model output for scripts."""

NEXT = "<|end|><|start|>assistant"
OSLO = '{"city": "Oslo"}'


def harmony_call(arguments=OSLO, name="get_weather"):
    return f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}"


def harmony_thought(text):
    return f"<|channel|>analysis<|message|>{text}{NEXT}"


def harmony_answer(text):
    return f"<|channel|>final<|message|>{text}<|return|>"


def hermes_call(arguments=OSLO, name="get_weather"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def xml_call(name="get_weather", /, **arguments):
    tags = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{tags}</function>\n</tool_call>"


def thought(text):
    return f"<think>\n{text}\n</think>\n\n"
