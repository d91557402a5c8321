import re

import pytest

from descant import FormatError, Parser, SetupError, collect, get_format
from descant.formats import FORMATS, format_from_toml, format_to_toml
from descant.testing import check_format

CALL = 'call = "<use>{name}{arguments}</use>"'
TAGS = 'syntax = "tags"\nargument = "<a {key}>{value}</a>"'
HEADER = '[header]\nstart = "<s>"\nchannel = "<c>"\nconstrain = "<t>"\nmessage = "<m>"'


def declaration(top="", call=CALL):
    return f'name = "mine"\n{top}\n[[calls]]\n{call}\n'


@pytest.mark.parametrize("format", FORMATS.values(), ids=str)
def test_every_format_survives_as_a_file(format):
    assert format_from_toml(format_to_toml(format)) == format


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_file_is_parsed_with_and_keeps_the_contract(tmp_path, encoding):
    path = tmp_path / "Mine.TOML"
    path.write_text(declaration('reasoning = "«idée»{reasoning}«/idée»"\nstop = "<end>"'), encoding, newline="\r\n")
    check_format(str(path), turns=10)
    parser = Parser(path, [{"name": "wx"}])
    reply = collect(parser.feed('«idée»Hm.«/idée»<use>wx{"days": 2}</use><end>') + parser.finish())
    assert (reply.reasoning, reply.content, reply.tool_calls[0].arguments) == ("Hm.", "", '{"days": 2}')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "name: required"),
        ("name = ", "not valid TOML"),
        ("a = " + "[" * 5000, "the TOML is nested too deeply"),
        ('name = "mine"', "calls: required"),
        (declaration("version = 2"), "version: this Descant reads version 1, not 2"),
        (declaration('stopp = "<end>"'), "stopp: unknown key; did you mean stop?"),
        (declaration('colour = "red"'), "colour: unknown key; the keys here are name, calls,"),
        (declaration('thinks = "yes"'), "thinks: expected `bool`, got `str`"),
        (declaration("stop = [1]"), "stop[0]: expected `str`, got `int`"),
        (declaration('reasoning = "<idea>"'), "reasoning: '<idea>' lacks {reasoning}"),
        (declaration('joiner = "{name}"'), "joiner: {name} has no meaning here"),
        (declaration(call=f'{CALL}\nstop = "<end>"'), "calls[0].stop: unknown key; it belongs above the first table"),
        (declaration(call=f'{CALL}\nsyntax = "xml"'), "calls[0].syntax: expected one of json, tags,"),
        (declaration(call=f'{CALL}\nsyntax = "tags"'), "calls[0].argument: '' lacks {key}"),
        (declaration(call=f'{CALL}\nseparator = "{{arguments}}"'), "calls[0].separator: {arguments} has no meaning"),
        (declaration(call=f'{CALL}\n{TAGS}\ntypes = {{str = "s"}}'), "calls[0].types: expected one of string,"),
        (declaration(call=f'{CALL}\n[[calls]]\ncall = "{{name}}"'), "calls[1].call: '{name}' lacks {arguments}"),
        (declaration(call='call = "{name}{args}{arguments}"'), "calls[0].call: {args} has no meaning here"),
        (declaration(HEADER), "header.ends: required"),
        (declaration(f'{HEADER}\nends = [""]'), "header.ends: at least one is required, and none may be blank"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_names_the_file_and_the_key(text, message):
    with pytest.raises(FormatError, match=re.escape(f"mine.toml: {message}")):
        format_from_toml(text, "mine.toml")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"cannot read .*gone\.toml"):
        get_format(str(tmp_path / "gone.toml"))
