"""Small chat templates, one for each way that real ones behave."""

# Knows nothing of tools or calls.
CHATML = r"""
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
{%- endif %}
""".strip()

_LAST_QUESTION = r"""
{%- set found = namespace(question=-1) %}
{%- for message in messages %}
    {%- if message.role == 'user' %}{% set found.question = loop.index0 %}{% endif %}
{%- endfor %}
"""

_SYSTEM = r"""
{%- set system = messages[0].content if messages[0].role == 'system' else '' %}
{%- if tools %}
    {{- '<|im_start|>system\n' + (system + '\n\n' if system else '') + 'Tools:\n' }}
    {%- for tool in tools %}{{ tool | tojson + '\n' }}{% endfor %}
    {{- 'Put each call between <tool_call> and </tool_call>.<|im_end|>\n' }}
{%- elif system %}
    {{- '<|im_start|>system\n' + system + '<|im_end|>\n' }}
{%- endif %}
"""

_OTHER_ROLES = r"""
    {%- elif message.role == 'tool' %}
        {{- '<|im_start|>user\n<tool_response>\n' + message.content + '\n</tool_response><|im_end|>\n' }}
    {%- elif message.role == 'user' or (message.role == 'system' and not loop.first) %}
        {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}
    {%- endif %}
{%- endfor %}
"""

# JSON calls. The model opens <think> itself, and reasoning is kept only since the last user message.
HERMES = (
    _LAST_QUESTION
    + _SYSTEM
    + r"""
{%- for message in messages %}
    {%- if message.role == 'assistant' %}
        {%- set text = message.content.split('</think>')[-1] %}
        {{- '<|im_start|>assistant\n' }}
        {%- if message.reasoning_content and loop.index0 > found.question %}
            {{- '<think>\n' + message.reasoning_content | trim + '\n</think>\n\n' }}
        {%- endif %}
        {{- text }}
        {%- for call in message.tool_calls %}
            {{- '\n' if text or not loop.first else '' }}
            {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
            {{- call.function.arguments | tojson + '}\n</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
"""
    + _OTHER_ROLES
    + r"""
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {{- '<think>\n\n</think>\n\n' if enable_thinking is false else '' }}
{%- endif %}
"""
).strip()

# A tag for each argument. The prompt opens <think>, unless thinking is off.
QWEN_XML = (
    _LAST_QUESTION
    + _SYSTEM
    + r"""
{%- for message in messages %}
    {%- if message.role == 'assistant' %}
        {%- set text = message.content | trim %}
        {{- '<|im_start|>assistant\n' }}
        {%- if loop.index0 > found.question %}
            {{- '<think>\n' + message.reasoning_content | default('') | trim + '\n</think>\n\n' }}
        {%- endif %}
        {{- text }}
        {%- for call in message.tool_calls %}
            {{- ('\n\n' if text else '') if loop.first else '\n' }}
            {{- '<tool_call>\n<function=' + call.function.name + '>\n' }}
            {%- for key, value in call.function.arguments | items %}
                {{- '<parameter=' + key + '>\n' + (value if value is string else value | tojson) + '\n</parameter>\n' }}
            {%- endfor %}
            {{- '</function>\n</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
"""
    + _OTHER_ROLES
    + r"""
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n<think>\n' }}
    {{- '\n</think>\n\n' if enable_thinking is false else '' }}
{%- endif %}
"""
).strip()
