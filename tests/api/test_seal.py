import pytest

from descant.api.seal import Sealer
from descant.server.seal_key import default_seal_key

KEY, OLD_KEY = "the current secret", "the previous secret"


def test_a_seal_of_version_1_opens():
    assert (
        Sealer([KEY]).open("dsc1.r0CyFHF2c6Dv1ffog9BGKLS2c1asFdaxK1TzS9wq4p7HpiRrc-tNPigsjMlhifWBbA==")
        == "I need the tool. 🦜"
    )


def test_a_seal_hides_its_text_and_opens_under_any_listed_key():
    seal = Sealer([OLD_KEY]).seal("I need the tool.")
    assert "tool" not in seal
    assert Sealer([KEY, OLD_KEY]).open(seal) == "I need the tool."
    assert Sealer([KEY]).open(seal) is None


@pytest.mark.parametrize("seal", [None, "", "opaque", "dsc1.", "dsc1.A", "dsc1.é", "dsc1." + "A" * 80, "dsc2.AAAA"])
def test_a_foreign_or_damaged_seal_does_not_open(seal):
    assert Sealer([KEY]).open(seal) is None


def test_the_default_key_is_private_and_outlives_a_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert default_seal_key() == default_seal_key()
    (file,) = (tmp_path / "descant").iterdir()
    assert file.stat().st_mode & 0o077 == 0
