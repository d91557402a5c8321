"""Reads `descant.toml`: the server's options at the top, and a table for each model. Keys are the flags' names."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_origin

import msgspec

from descant.cli.flags import choices_of, key_of
from descant.config import STRUCTS, EngineChoice, EngineOptions, ModelOptions, Policy, Settings
from descant.config.option import Declared, declared_options
from descant.core.files import read_text
from descant.errors import SetupError

_ALL = {key_of(declared): declared for struct in STRUCTS for declared in declared_options(struct)}
_OF_A_MODEL = {
    *(
        key_of(declared)
        for struct in (ModelOptions, EngineChoice, EngineOptions, Policy)
        for declared in declared_options(struct)
    ),
    *(key_of(declared) for declared in declared_options(Settings) if declared.field == "images"),
}
_ALWAYS_FILES = ("chat_template", "script", "projector", "record")
_PERHAPS_FILES = ("model", "format", "tokenizer")


class ModelTable(NamedTuple):
    model: str
    aliases: tuple[str, ...]
    values: dict[str, Any]  # by key, as the flags would give them


class ConfigFile(NamedTuple):
    values: dict[str, Any]
    models: dict[str, ModelTable]


def read_config(path: Path) -> ConfigFile:
    try:
        top = _with_plain_keys(tomllib.loads(read_text(path)), "")
        tables = top.pop("models", None)
        values = _options(top, _ALL, "", path.parent, also=["models"])
        if not isinstance(tables, dict) or not tables:
            raise SetupError("there is no model; add a table such as [models.qwen], with model, engine and engine_url")
        models = {name: _model(name, table, path.parent) for name, table in tables.items()}
        _check_names(models)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path}: not valid TOML: {error}") from None
    except SetupError as error:
        raise SetupError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    return ConfigFile(values, models)


def _model(name: str, table: Any, folder: Path) -> ModelTable:
    place = f"models.{name}."
    if not isinstance(table, dict):
        raise SetupError(f"models.{name}: expected a table, such as [models.{name}]")
    table = _with_plain_keys(table, place)
    for key, value in table.items():
        if isinstance(value, dict):
            raise SetupError(f'{place}{key}: a name that holds a dot needs quotes, as in [models."{name}.{key}"]')
    source = table.pop("model", None)
    aliases = _converted(_as_list(table.pop("aliases", [])), tuple[str, ...], f"{place}aliases")
    values = _options(table, _OF_A_MODEL, place, folder, also=["model", "aliases"])
    if source is None:
        raise SetupError(f"{place}model: this key is required; it names a repository, a folder or a GGUF file")
    return ModelTable(_located("model", _converted(source, str, f"{place}model"), folder), aliases, values)


def _with_plain_keys(table: Mapping[str, Any], place: str) -> dict[str, Any]:
    """Take `engine-url` and `Engine_URL` for `engine_url`."""
    plain: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().removeprefix("--").replace("-", "_")
        if name in plain:
            raise SetupError(f"{place}{name}: this key is given twice, in two spellings")
        plain[name] = value
    return plain


def _options(table: dict[str, Any], known: Iterable[str], place: str, folder: Path, also: list[str]) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        if key not in known:
            raise SetupError(f"{place}{key}: {_why_unknown(key, [*known, *also])}")
        values[key] = _located(key, _value(_ALL[key], value, place + key), folder)
    return values


def _why_unknown(key: str, known: list[str]) -> str:
    if key in _ALL:
        return "this is an option of the whole server; put it at the top of the file, before any table"
    if key in ("model", "aliases"):
        return "this belongs in a model's table, such as [models.qwen]"
    [nearest] = difflib.get_close_matches(key, known, 1, cutoff=0)
    return f"there is no such option; the nearest is {nearest}"


def _value(declared: Declared, value: Any, key: str) -> Any:
    option = declared.option
    if get_origin(declared.type) is tuple:
        return list(_converted(_as_list(value), declared.type, key))
    if key_of(declared) in _ALWAYS_FILES:
        return _converted(value, str, key)
    if option.typed_as is str:
        return str(value)
    value = _converted(value, declared.type, key)
    if option.least is not None and value < option.least:
        raise SetupError(f"{key}: it must be at least {option.least}")
    if option.most is not None and value > option.most:
        raise SetupError(f"{key}: it must be at most {option.most}")
    return value


def _converted(value: Any, its_type: Any, key: str) -> Any:
    try:
        return msgspec.convert(value, its_type)
    except msgspec.ValidationError as error:
        choices = choices_of(its_type)
        cause = (
            f"expected one of {', '.join(choices)}"
            if choices
            else str(error).replace("E", "e", 1).replace(" | null", "")
        )
        raise SetupError(f"{key}: {cause}") from None


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _located(key: str, value: Any, folder: Path) -> Any:
    """A relative path starts at the file's own folder, wherever the server is started."""
    if key in _ALWAYS_FILES:
        return folder / Path(value).expanduser()
    is_database_file = key == "store" and value.lower() != "none" and "://" not in value
    if is_database_file or (key in _PERHAPS_FILES and (folder / value).exists()):
        return str(folder / Path(value).expanduser())
    return value


def _check_names(models: dict[str, ModelTable]) -> None:
    owners = {name: name for name in models}
    for name, table in models.items():
        for alias in table.aliases:
            if owners.setdefault(alias, name) != name:
                raise SetupError(f"models.{name}.aliases: {alias!r} already names the model {owners[alias]}")
