import pytest
import torch

from tests.tiny_release import tiny_text_encoder, tiny_tokenizer, write_release, write_wan
from world_model.release import text
from world_model.release.text import embed_prompts

pytest.importorskip("ftfy")
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setattr(text, "compute_dtype", lambda device: torch.float32)


@pytest.fixture
def release(tmp_path):
    return write_release(tmp_path / "release")


@pytest.mark.parametrize("layout", ["release", "wan", "transformers"])
def test_prompts_are_embedded_as_the_release_does_it(tmp_path, layout):
    folder = tmp_path / layout
    if layout == "transformers":
        tiny_text_encoder().save_pretrained(folder)
        tiny_tokenizer().save_pretrained(folder)
    else:
        {"release": write_release, "wan": write_wan}[layout](folder)
    prompts = ["a desert town", "", "long " * 200]
    tokens = tiny_tokenizer()(prompts, padding="max_length", truncation=True, max_length=512, return_tensors="pt")
    with torch.no_grad():
        expected = tiny_text_encoder()(**tokens).last_hidden_state * tokens.attention_mask[..., None]
    embedded = embed_prompts(str(folder), prompts, CPU)
    torch.testing.assert_close(embedded, expected, atol=1e-4, rtol=0)
    assert embedded.any(-1).sum(-1).tolist() == [15, 1, 512]


def test_prompts_are_cleaned():
    assert text.clean("  cafÃ©\n\t&amp;amp; <b>bar</b> ") == "café & <b>bar</b>"


def test_an_encoder_that_does_not_fit_gives_the_same_layer_by_layer(release, monkeypatch):
    whole = embed_prompts(str(release), ["a desert town"], CPU)
    monkeypatch.setattr(text, "free_bytes", lambda device: 0)
    torch.testing.assert_close(embed_prompts(str(release), ["a desert town"], CPU), whole)


def test_a_missing_tokenizer_is_named(release):
    (release / "google/umt5-xxl/tokenizer.json").unlink()
    with pytest.raises(FileNotFoundError, match="tokenizer is missing"):
        embed_prompts(str(release), ["a"], CPU)
