"""Shape D: a tag per argument, with unescaped values."""

from msgspec.structs import replace

from descant.formats.catalog.json_objects import OBJECT, THINK_ON_LINES
from descant.formats.catalog.named_json import DEEPSEEK_STOP
from descant.formats.declaration import CallSpelling, Format

_QWEN = CallSpelling(
    wrapper="<tool_call>\n{call}\n</tool_call>",
    call="<function={name}>\n{arguments}</function>",
    syntax="tags",
    argument="<parameter={key}>\n{value}\n</parameter>\n",
    separator="\n",
    gap="\n\n",
)
_UNFRAMED = replace(_QWEN, argument="<parameter={key}>{value}</parameter>\n")
_M3 = "]<]minimax[>["


def invoke(wrapper: str, prefix: str = "", *, attributes: str = "", gap: str = "\n") -> CallSpelling:
    """`<invoke name="…">` and `<parameter name="…">`, with a prefix on each tag's name."""
    return CallSpelling(
        wrapper=f"<{wrapper}>\n{{calls}}\n</{wrapper}>",
        call=f'<{prefix}invoke name="{{name}}">\n{{arguments}}</{prefix}invoke>',
        syntax="tags",
        argument=f'<{prefix}parameter name="{{key}}"{attributes}>{{value}}</{prefix}parameter>\n',
        separator="\n",
        gap=gap,
    )


def _dsml(wrapper: str, space: str = "") -> CallSpelling:
    spelling = invoke(f"｜DSML｜{space}{wrapper}", f"｜DSML｜{space}", attributes=' string="{type}"', gap="\n\n")
    return replace(spelling, types=(("string", "true"), ("*", "false")))


def _key_value(tag: str = "{}", *, line: str = "", after_name: str = "", between: str = "") -> CallSpelling:
    """`<arg_key>` and `<arg_value>`, with each tag's name put into `tag`."""
    call, key, value = (tag.format(name) for name in ("tool_call", "arg_key", "arg_value"))
    return CallSpelling(
        call=f"<{call}>{{name}}{after_name}{line}{{arguments}}</{call}>",
        syntax="tags",
        argument=f"<{key}>{{key}}</{key}>{line}{between}<{value}>{{value}}</{value}>{line}",
        separator=line,
    )


def _in_section(tag: str, *, after_name: str = "", between: str = "") -> CallSpelling:
    section = tag.format("tool_calls")
    spelling = _key_value(tag, line="\n", after_name=after_name, between=between)
    return replace(spelling, wrapper=f"<{section}>\n{{calls}}\n</{section}>")


FORMATS = (
    Format(
        name="qwen3_xml",
        models=("Qwen3-Coder", "Qwen3.5", "Nemotron 3", "Step 3.5", "Step 5", "LFM3", "Granite 4.2", "MiniCPM-V"),
        aliases=("qwen3_coder", "step3p5"),
        reasoning=(THINK_ON_LINES,),
        calls=(_QWEN,),
        stop=("<|im_end|>",),
    ),
    Format(name="mimo", models=("MiMo",), calls=(_UNFRAMED,), stop=("<|im_end|>",)),
    Format(
        name="seed_oss",
        models=("Seed-OSS",),
        reasoning=("<seed:think>{reasoning}</seed:think>\n",),
        calls=(replace(_UNFRAMED, wrapper="<seed:tool_call>\n{call}\n</seed:tool_call>", values="python"),),
        stop=("<seed:eos>",),
    ),
    Format(
        name="zaya",
        models=("ZAYA1",),
        aliases=("zaya_xml",),
        reasoning=(THINK_ON_LINES,),
        calls=(replace(_QWEN, wrapper="<zyphra_tool_call>\n{call}\n</zyphra_tool_call>"),),
        stop=("<|im_end|>",),
    ),
    Format(
        name="glm",
        models=("GLM-4.5 to 4.7", "Spark 2.5", "Laguna", "Ling 3.0"),
        aliases=("glm45", "glm47", "poolside_v1"),
        calls=(_key_value(), replace(_key_value(line="\n"), gap="\n")),
        stop=("<|user|>", "<|observation|>"),
    ),
    Format(
        name="k2_horizon",
        models=("K2-Horizon",),
        reasoning=tuple(f"<ifm|{tag}>{{reasoning}}</ifm|{tag}>" for tag in ("think", "think_fast", "think_faster")),
        calls=(
            _in_section("ifm|{}"),
            _in_section("ifm|{}", between="<ifm|arg_type>{type}</ifm|arg_type>\n"),
            CallSpelling(
                wrapper="<ifm|tool_calls>\n<ifm|tool_call>{calls}</ifm|tool_call>\n</ifm|tool_calls>",
                call=OBJECT,
                separator="</ifm|tool_call>\n<ifm|tool_call>",
            ),
        ),
        stop=("<|ifm|im_end|>",),
    ),
    Format(
        name="hy3",
        models=("Hy3",),
        aliases=("hy_v3",),
        reasoning=("<think:opensource>{reasoning}</think:opensource>",),
        calls=(_in_section("{}:opensource", after_name="<tool_sep:opensource>"),),
        stop=("<｜hy_eos:opensource｜>",),
    ),
    # The suffix differs by checkpoint; another one is learned from the checkpoint's template.
    Format(
        name="hy4",
        models=("Hy4",),
        aliases=("hy_v4",),
        reasoning=("<think:opensource>{reasoning}</think:opensource>",),
        calls=(_in_section("{}:opensource"),),
        stop=("<｜hy_eos:opensource｜>",),
    ),
    Format(
        name="minimax_m2",
        models=("MiniMax-M2",),
        aliases=("minimax-m2",),
        reasoning=(THINK_ON_LINES,),
        calls=(invoke("minimax:tool_call"),),
        stop=("[e~[",),
    ),
    Format(name="dots", models=("Dots",), calls=(invoke("dots_function_call"),)),
    Format(
        name="step3",
        models=("Step-3",),
        calls=(
            CallSpelling(
                wrapper="<｜tool_calls_begin｜>{calls}<｜tool_calls_end｜>",
                call='<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="{name}">'
                "{arguments}</steptml:invoke><｜tool_call_end｜>",
                syntax="tags",
                argument='<steptml:parameter name="{key}">{value}</steptml:parameter>',
            ),
        ),
    ),
    Format(
        name="minicpm5",
        models=("MiniCPM5",),
        reasoning=(THINK_ON_LINES,),
        calls=(
            CallSpelling(
                call='<function name="{name}">{arguments}</function>',
                syntax="tags",
                argument='<param name="{key}">{value}</param>',
                values="python",
                escape="<![CDATA[{value}]]>",
                separator="\n",
                gap="\n",
            ),
        ),
        stop=("<|im_end|>",),
    ),
    Format(
        name="deepseek_dsml",
        models=("DeepSeek-V3.2", "DeepSeek-V4", "DeepSeek-V4.1"),
        aliases=("deepseek_v32", "deepseekv32", "deepseek_v4", "deepseekv4", "deepseek_v41"),
        calls=(_dsml("tool_calls"), _dsml("function_calls"), _dsml("calls", " ")),
        stop=DEEPSEEK_STOP,
    ),
    Format(
        name="kimi_k3",
        models=("Kimi K3",),
        reasoning=("<|open|>think<|sep|>{reasoning}<|close|>think<|sep|>",),
        text=("<|open|>response<|sep|>{text}<|close|>response<|sep|>",),
        calls=(
            CallSpelling(
                wrapper="<|open|>tools<|sep|>{calls}<|close|>tools<|sep|>",
                call='<|open|>call tool="{name}" index="{number}"<|sep|>{arguments}<|close|>call<|sep|>',
                syntax="tags",
                argument='<|open|>argument key="{key}" type="{type}"<|sep|>{value}<|close|>argument<|sep|>',
                types=(("integer", "number"),),
            ),
        ),
        closing="<|close|>message<|sep|>",
        stop=("<|end_of_msg|>",),
    ),
    Format(
        name="minimax_m3",
        models=("MiniMax-M3",),
        aliases=("minimax-m3",),
        reasoning=("<mm:think>{reasoning}</mm:think>",),
        calls=(
            CallSpelling(
                wrapper=f"{_M3}<tool_call>\n{{calls}}\n{_M3}</tool_call>",
                call=f'{_M3}<invoke name="{{name}}">{{arguments}}{_M3}</invoke>',
                syntax="nested",
                argument=f"{_M3}<{{key}}>{{value}}{_M3}</{{key}}>",
                separator="\n",
            ),
        ),
        stop=("[e~[",),
    ),
)
