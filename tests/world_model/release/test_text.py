import pytest
import torch

from tests.tiny_release import tiny_text_encoder, tiny_tokenizer, write_release, write_wan
from world_model.model import prompts as text
from world_model.model.prompts import embed_prompts
from world_model.release.wan import load_wan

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


def test_the_tokenizer_loads_as_the_release_publishes_it(release):
    import sentencepiece

    folder = release / "google/umt5-xxl"
    (folder / "tokenizer.json").unlink()
    with (folder / "spiece.model").open("wb") as model:
        ids = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "vocab_size": 14, "hard_vocab_limit": False}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["a desert town"]), model_writer=model, minloglevel=2, **ids
        )
    (folder / "tokenizer_config.json").write_text('{"extra_ids": 0}')
    (folder / "config.json").write_text('{"model_type": "umt5"}')
    expected = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model")).encode("a town")
    assert text._load_tokenizer(folder)("a town").input_ids == [*expected, 1]
    assert embed_prompts(str(release), ["a town"], CPU).any(-1).sum() == len(expected) + 1


def test_a_worlds_text_encoder_is_never_fetched_and_brings_no_code(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.HfApi.repo_info", lambda *_, **__: pytest.fail("The Hub was asked"))
    with pytest.raises(FileNotFoundError, match="hf download someone/encoder"):
        embed_prompts("someone/encoder", ["a"], CPU)
    (tmp_path / "config.json").write_text('{"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}')
    with pytest.raises(ValueError, match="not a T5"):
        embed_prompts(str(tmp_path), ["a"], CPU)


def test_a_wan_with_two_transformers_is_refused(tmp_path):
    write_wan(tmp_path / "wan")
    (tmp_path / "wan" / "transformer_2").mkdir()
    with pytest.raises(ValueError, match="two transformers"):
        load_wan(tmp_path / "wan", torch.float32)
