import pytest

from descant import FormatError, get_format
from descant.formats import FORMATS
from descant.testing import check_format

# The tool parsers of vLLM 0.35, then those only in SGLang 1.0. `hf`, `response_template` and `ergo` name no fixed text.
PARSER_NAMES = """
apertus beam cohere_command3 cohere_command4 deepseek_v3 deepseek_v31 deepseek_v32 deepseek_v4 deepseek_v41 dots
ernie45 functiongemma gemma4 gigachat3 glm45 glm47 granite granite-20b-fc granite4 granite_toolcall_parser hermes
hunyuan_a13b hy_v3 hy_v4 inkling internlm k2_horizon kimi_k2 kimi_k3 lfm2 ling3 llama3_json llama4_json
llama4_pythonic longcat mimo minicpm5 minimax_m2 minimax_m3 mistral muse muse_glimmer musespark olmo3 openai
phi4_mini_json plamo3 poolside_v1 pythonic qwen3_coder qwen3_json qwen3_xml ripple seed_oss step3 step3p5 step5 xlam
zaya zaya_xml

apertus2509 deepseekv3 deepseekv31 deepseekv32 deepseekv4 deepseekv41 ernie55 flint gigachat35 gigachat4 glm gpt-oss
hunyuan inkling2 interns1 iquest_q1 llama3 minimax-m2 minimax-m3 nanbeige qwen qwen4 spark25 trinity xing4_0
zyphra_xml
"""


@pytest.mark.parametrize("format", FORMATS.values(), ids=str)
def test_every_declaration_keeps_the_contract(format):
    check_format(format, turns=10, seed=1)


def test_no_name_stands_for_two_formats():
    names = [name for format in FORMATS.values() for name in (format.name, *format.aliases)]
    assert len(names) == len(set(names))


def test_every_parser_name_of_vllm_and_sglang_is_a_format():
    assert all(get_format(name).name in FORMATS for name in PARSER_NAMES.split())


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("openai", "harmony"),
        ("gpt-oss", "harmony"),
        ("qwen3_coder", "qwen3_xml"),
        ("GLM47", "glm"),
        ("qwen25", "hermes"),
    ],
)
def test_aliases(alias, name):
    assert get_format(alias) is FORMATS[name]


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(FormatError, match=r"unknown format 'hermez'\. Did you mean hermes"):
        get_format("hermez")
