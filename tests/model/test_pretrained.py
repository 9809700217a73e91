"""Each family as a tiny random model, with transformers' real classes and tokenizers, against transformers itself."""

import io
import json
import shutil
import socket
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import sentencepiece
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from nmt import InputError, Translator
from nmt.corpus.downloads import DEMO
from nmt.evaluation.named_models import load_named_models
from nmt.inference import hub
from nmt.inference.checkpoint import Header
from nmt.inference.converted import Converted
from nmt.inference.hub import ModelSize, pretrained_checkpoint
from nmt.inference.loading import load_models, models_of
from nmt.inference.torch_backend import TorchBackend, build_engine
from nmt.model.pretrained import Pretrained
from nmt.text import EOS, SYMBOLS
from nmt.text.language_codes import with_language_codes
from nmt.text.tokenizers import Direction
from nmt.training import fine_tuning
from nmt.training.teaching import Teacher
from tests.support import call, config_of, finish, lines_of, read_json, start, train, write_pairs

SOURCES, TARGET = ["Il gatto è nero.", "La ragazza vede un cane grande e una sedia."], "The cat is black."
SIZES = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
SIZES |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "init_std": 0.5, "scale_embedding": True}
T5_SIZES = {"d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
CODES = {
    "nllb": ("ita_Latn", "eng_Latn"),
    "m2m": ("it", "en"),
    "mbart": ("it_IT", "en_XX"),
    "mbart50": ("it_IT", "en_XX"),
}
CHEROKEE = "ᎣᏏᏲ, ᏙᎯᏧ? ᏣᎳᎩ"


@cache
def sentencepiece_model(kind):
    text, model = (
        [cell for line in lines_of(DEMO)[2:300] for cell in line.split("\t")] + ["где ключи дом"] * 30,
        io.BytesIO(),
    )
    text += ["translate Italian to English: Cherokee"] * 3
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text),
        model_writer=model,
        vocab_size=150,
        model_type=kind,
        minloglevel=2,
        character_coverage=1,
    )
    return model.getvalue()


def their_tokenizer(family, folder):
    (folder / "spm").write_bytes(sentencepiece_model("bpe" if family == "nllb" else "unigram"))
    processor = sentencepiece.SentencePieceProcessor(model_file=str(folder / "spm"))
    scored = [(processor.id_to_piece(index), processor.get_score(index)) for index in range(3, len(processor))]
    pieces, fairseq = [piece for piece, _ in scored], ["<s>", "<pad>", "</s>", "<unk>"]
    if family in ("t5", "mt5"):
        return hf.T5Tokenizer([(x, 0.0) for x in ("<pad>", "</s>", "<unk>")] + scored, extra_ids=0)
    if family == "byt5":
        return hf.ByT5Tokenizer()
    if family.startswith("mbart"):
        return (hf.MBartTokenizer if family == "mbart" else hf.MBart50Tokenizer)([(x, 0.0) for x in fairseq] + scored)
    tokens = ["</s>", "<unk>", ">>en<<", ">>fr<<", *pieces, "<pad>"] if family == "marian" else fairseq + pieces
    (folder / "vocab").write_text(json.dumps(ids := {token: index for index, token in enumerate(tokens)}))
    if family == "nllb":
        merges = [(x[:cut], x[cut:]) for x in pieces for cut in range(1, len(x)) if {x[:cut], x[cut:]} <= ids.keys()]
        return hf.NllbTokenizer(ids, merges)
    files = str(folder / "spm"), str(folder / "vocab")
    return hf.MarianTokenizer(files[0], *files) if family == "marian" else hf.M2M100Tokenizer(*reversed(files))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def folder_of(family):
        folder = tmp_path_factory.mktemp(family)
        tokenizer = their_tokenizer(family, folder)
        ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
        ids["vocab_size"] = max([len(tokenizer), *getattr(tokenizer, "lang_token_to_id", {}).values()]) + 3
        if family.endswith("t5"):
            gated = {} if family == "t5" else {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
            config = (hf.MT5Config if family == "mt5" else hf.T5Config)(**T5_SIZES, **ids, **gated)
        else:
            kind = {"marian": hf.MarianConfig, "nllb": hf.M2M100Config, "m2m": hf.M2M100Config}.get(
                family, hf.MBartConfig
            )
            start = tokenizer.pad_token_id if family == "marian" else tokenizer.eos_token_id
            config = kind(**SIZES, **ids, decoder_start_token_id=start)
        torch.manual_seed(0)
        model = hf.AutoModelForSeq2SeqLM.from_config(config)
        if family in ("mt5", "byt5"):
            model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
        if family == "marian":  # as after tuning, which moves the row that its decoder starts from
            model.get_input_embeddings().weight.data[tokenizer.pad_token_id] = 1
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        (folder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
        return folder

    return folder_of


def checkpoint_of(folder, text=()):
    config = config_of("experiment=finetune")
    return pretrained_checkpoint(
        replace(config, model=replace(config.model, name=str(folder))), Direction("it", "en"), text
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", ["t5", "mt5", "byt5", "marian", "m2m", "nllb", "mbart", "mbart50"])
@torch.no_grad()
def test_logits_and_greedy_output_are_transformers_own(saved, family):
    folder, codes = saved(family), dict(zip(("src_lang", "tgt_lang"), CODES.get(family, ()), strict=False))
    theirs, tokenizer = (
        hf.AutoModelForSeq2SeqLM.from_pretrained(folder),
        hf.AutoTokenizer.from_pretrained(folder, **codes),
    )
    prefix = "translate Italian to English: " if family.endswith("t5") else ">>en<< " if family == "marian" else ""
    given = tokenizer([prefix + x for x in SOURCES], text_target=[TARGET] * 2, padding=True, return_tensors="pt")
    checkpoint = checkpoint_of(folder)
    engine, model, vocabulary = (
        build_engine([checkpoint], "cpu", None),
        checkpoint.build_model(),
        checkpoint.header.tokenizers.target.vocabulary,
    )
    (batch,) = engine.batches(SOURCES, [TARGET] * 2)
    ours = model(torch.from_numpy(batch.source), torch.from_numpy(batch.target))
    rows = [tokenizer.convert_tokens_to_ids(chr(int(x[3:5], 16)) if x.startswith("<0x") else x) for x in vocabulary]
    rows[EOS] = tokenizer.eos_token_id
    writable = [index for index in range(len(rows)) if index not in checkpoint.header.tokenizers.unwritable]
    has_code = family in ("m2m", "nllb", "mbart50")
    expected = theirs(**given).logits[:, int(has_code) :][:, : ours.size(1)]
    torch.testing.assert_close(
        ours[..., writable], expected[..., [rows[index] for index in writable]], atol=2e-3, rtol=1e-3
    )

    code = given.pop("labels")[0, 0 if has_code else -1].item()
    opening = [theirs.config.decoder_start_token_id] * (family != "mbart") + [code] * (family in CODES)
    barred = sorted(set(range(theirs.config.vocab_size)) - {rows[index] for index in writable})
    options = {"max_new_tokens": 6, "min_new_tokens": 1, "suppress_tokens": barred, "forced_eos_token_id": None}
    options["decoder_start_token_id"] = opening[0]
    written = theirs.generate(**given, decoder_input_ids=torch.tensor([opening] * 2), **options)[:, len(opening) :]
    search = checkpoint.header.config.search.changed({"beam_size": 1, "max_length": 6})
    for (best,), their_ids in zip(engine.translate_all(SOURCES, search), written.tolist(), strict=True):
        ids = [rows[vocabulary.index(token)] for token in best.tokens if token != SYMBOLS[EOS]]
        assert ids == their_ids[: len(ids)] and (len(ids) == 6 or their_ids[len(ids)] == tokenizer.eos_token_id)

    converted = Converted(checkpoint, torch.device("cpu"), "float32")
    ids = [best.tokens[:-1] for (best,) in engine.translate_all(SOURCES, search)]
    assert [[vocabulary[x] for x in row[:6]] for row in converted.written(batch.ids, "en", search)] == ids
    assert all(converted.written(batch.ids, "en", search.changed({"beam_size": 3})))


def test_ctranslate2_gets_short_calls_and_the_translations_keep_their_order(saved, monkeypatch):
    checkpoint, calls = checkpoint_of(saved("nllb")), []
    converted, sentences = Converted(checkpoint, torch.device("cpu")), [" ".join(SOURCES), *SOURCES] * 30
    monkeypatch.setattr(converted, "written", lambda ids, *_: calls.append(len(ids)) or ids)
    assert converted.translate(sentences, "en", checkpoint.header.config.search) == sentences
    assert calls == [64, 26]


def test_trimming_drops_other_scripts_and_changes_no_translation(saved):
    whole, trimmed = (checkpoint_of(saved("nllb"), text) for text in ((), [SOURCES]))
    assert "д" in whole.header.tokenizers.source.vocabulary and "д" not in trimmed.header.tokenizers.source.vocabulary
    outputs = []
    for checkpoint in (whole, trimmed):
        (batch,) = build_engine([checkpoint], "cpu", None).batches(SOURCES, [TARGET] * 2)
        source, target = torch.from_numpy(batch.source), torch.from_numpy(batch.target)
        outputs.append(checkpoint.build_model()(source, target).gather(2, target.unsqueeze(2)))
    torch.testing.assert_close(*outputs)
    assert EOS not in whole.header.tokenizers.source.encode("a </s> eng_Latn")


def finetune(folder, corpus, name, *overrides):
    settings = "experiment=finetune", f"model.name={name}", "trainer.accelerator=cpu", "trainer.precision=32-true"
    quick = "trainer.logger=false", "review_pairs=0", "search.max_length=12", "search.beam_size=2"
    result = call("train", f"data.path={corpus}", f"hydra.run.dir={folder}", *settings, *quick, *overrides)
    assert result.code == 0, result.error
    return result


def test_a_new_language_gets_a_code_and_pieces_and_adapters_leave_the_rest(saved):
    pairs = [
        (f"{CHEROKEE} {line.split()[-1]} {number}", line.split("\t")[0])
        for number, line in enumerate(lines_of(DEMO)[2:62])
    ]
    languages = "data.source_lang=chr", "data.target_lang=en", "data.columns=[0,1]", "model.options.related.chr=it"
    out = finetune(
        "run", write_pairs(Path("pairs.tsv"), pairs), saved("nllb"), *languages, "model.lora=2", "trainer.max_steps=2"
    ).out
    assert "<chr> starts as ita_Latn" in out and "needs about" in out and "The starting weights have" in out
    assert call("train", "resume=run", "trainer.max_steps=3").code == 0
    tokenizer = Translator.load("run")._engine.tokenizers.source
    assert tokenizer.join([tokenizer.vocabulary[index] for index in tokenizer.encode(CHEROKEE)]) == CHEROKEE
    before = hf.AutoModelForSeq2SeqLM.from_pretrained(saved("nllb")).model.encoder.layers[0].fc1.weight
    after = {
        name.partition("encoder.layers.0.fc1.")[2]: x
        for name, x in torch.load("run/checkpoints/last.ckpt")["state_dict"].items()
    }
    assert torch.equal(after["base_layer.weight"], before) and after["lora_B.default.weight"].any()
    assert "teacher=run" in call("export", "run", "out").error


def test_a_tuned_model_stands_alone_and_teaches_a_student_whose_card_names_its_licence(saved, tmp_path):
    # Targets of one word, which so small a teacher learns to end
    rows = [(italian, english.split()[-1]) for italian, english in (x.split("\t")[:2] for x in lines_of(DEMO)[2:])]
    corpus, languages = write_pairs(Path("pairs.tsv"), rows[:150]), ["data.source_lang=it", "data.target_lang=en"]
    languages.append("data.columns=[0,1]")
    Path("base").symlink_to(saved("t5"))
    finetune(
        "teacher",
        corpus,
        "base",
        *languages,
        "optimizer.lr=0.03",
        "trainer.max_steps=40",
        "model.dropout=0",
        "search.max_length=30",
    )
    assert (
        call("evaluate", "checkpoint=teacher", "baseline=base", "search.max_length=12", "hydra.run.dir=out").code == 0
    )
    assert read_json("out/metrics.json")["test/chrf_gain"] > 0
    Path("base").unlink()

    held_out = lines_of("teacher/test/sources.txt")
    Path("more.txt").write_text("\n".join([row[0] for row in rows[200:230]] + held_out[:3]))
    out = train(
        "student",
        corpus,
        *languages,
        "teacher=teacher",
        "+data.extra.more.sources=more.txt",
        "data.seed=7",
        "trainer.max_steps=2",
    ).out
    assert "CTranslate2 cannot" not in out and read_json("student/metrics.json")["data/extra/more/pairs"] > 0
    assert set(lines_of("student/test/sources.txt")) <= {*held_out, *lines_of("teacher/validation/sources.txt")}
    assert call("export", "student", "export", "--no-page", "--precision", "fp32").code == 0
    assert "`cc-by-nc-4.0`. **That licence forbids commercial use.**" in Path("export/README.md").read_text()
    assert [model["licence"] for model in load_models(["export"]).lineage] == ["cc-by-nc-4.0"]  # for its own students


def test_missing_weights_are_named(saved):
    shutil.copytree(saved("t5"), "compiled")
    weights = {f"_orig_mod.{name}": x.clone() for name, x in load_file("compiled/model.safetensors").items()}
    save_file(weights, "compiled/model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"lacks \d+ of its weights, such as decoder.*such as _orig_mod"):
        checkpoint_of("compiled")


@pytest.mark.parametrize("family", ["marian", "m2m", "byt5"])
def test_the_target_keeps_its_characters_and_a_new_mark_starts_from_its_kin(saved, family):
    sentences = ["The cat，the 1º dog² is ﬁne.", "می\u200cخواهم น้ำ", "“the cat’s” – the…cat"]
    old = checkpoint_of(saved(family)).header.tokenizers.target
    new = old.with_pieces(old.missing_pieces(sentences))
    assert [new.join([new.vocabulary[x] for x in new.encode(sentence)]) for sentence in sentences] == sentences
    if family != "byt5":
        assert new.split("cat，")[:-1] == old.split("cat")
        assert [old.vocabulary[x] for x in old.spelling("．") + old.spelling("ﬁ")] == [".", "f", "i"]
        with_ascii = old.with_pieces("'\"-")
        assert [with_ascii.vocabulary[x] for mark in "’«–" for x in with_ascii.spelling(mark)] == ["'", '"', "-"]


@pytest.mark.parametrize(
    "language, text, code",
    [
        *(("no", "", "nob_Latn"), ("prs", "", "prs_Arab"), ("fa", "", "pes_Arab"), ("tw", "", "twi_Latn")),
        *(("zh", "這是一隻貓", "zho_Hant"), ("zh", "这是一只猫", "zho_Hans"), ("zh-TW", "", "zho_Hant")),
        *(("sr", "Ово је мачка", "srp_Cyrl"), ("sr", "Ovo je mačka", "<sr>"), ("sr-Latn", "", "<sr-Latn>")),
        *(("ar", "", "arb_Arab"), ("ko", "고양이", "kor_Hang"), ("ja", "猫です", "jpn_Jpan"), ("sw", "", "swh_Latn")),
    ],
)
def test_a_language_gets_nllbs_code_for_it_and_its_script(saved, caplog, language, text, code):
    tokenizers = checkpoint_of(saved("nllb")).header.tokenizers
    with caplog.at_level("INFO", "nmt"):
        source = with_language_codes(tokenizers, {language: [text]}, {}).source
    assert source.vocabulary[source.steering_ids(language, "en")[1]] == code and code in caplog.text


def test_marian_stays_within_its_positions_and_its_direction(saved):
    shutil.copytree(saved("marian"), "opus-mt-en-fr")
    settings = read_json("opus-mt-en-fr/config.json") | {"max_position_embeddings": 24}
    Path("opus-mt-en-fr/config.json").write_text(json.dumps(settings))
    checkpoint = checkpoint_of("opus-mt-en-fr")
    checkpoint = replace(checkpoint, header=Header.from_state(checkpoint.header.state()))
    engine, search, long = (
        build_engine([checkpoint], "cpu", None),
        checkpoint.header.config.search,
        " ".join(SOURCES * 9),
    )
    ((best,),) = engine.translate_all([long], search)
    assert len(best.source_tokens) == 21 and len(best.tokens) <= 21
    assert len(Converted(checkpoint, torch.device("cpu")).translate([long], "en", search)) == 1
    assert load_named_models(["opus-mt-en-fr"], Direction("fr", "en")).tokenizers.directions == (("en", "fr"),)
    both = load_named_models([str(saved("nllb"))], Direction("it", "en")).tokenizers.directions
    assert both == (("it", "en"), ("en", "it"))


def test_a_search_with_nllbs_sizes_keeps_within_its_share_of_a_gpu(saved, monkeypatch):
    sizes = {"d_model": 1024, "encoder_layers": 12, "decoder_layers": 12, "encoder_ffn_dim": 4096}
    config = checkpoint_of(saved("nllb")).header.config.model
    origin = replace(config.pretrained, config=json.dumps(json.loads(config.pretrained.config) | sizes))
    with torch.device("meta"):
        model = Pretrained(replace(config, pretrained=origin), 256_206, 256_206)
    monkeypatch.setattr("nmt.inference.torch_backend.memory_for_search", lambda _: 2 * 2**30)  # an eighth of 16 GiB
    hypotheses = TorchBackend(model, checkpoint_of(saved("nllb")).header.tokenizers, "32-true").most_hypotheses(32)
    cache = 12 * 2 * 1024 * (32 + 64) * 4  # layers, keys and values, width, positions, bytes
    assert 2**29 < hypotheses * (cache + 256_206 * 4) < 2**30  # a step holds the old and the new


def test_nllb_is_refused_on_a_gpu_only_where_its_weights_cannot_fit(monkeypatch):
    size = ModelSize(615_000_000, 256_206 * 1024, hf.M2M100Config())
    monkeypatch.setattr(fine_tuning, "trains_on_gpu", lambda _: True)
    for gibibytes, lora, fits in ((16, 0, True), (8, 0, False), (8, 16, True), (4, 16, False)):
        card = SimpleNamespace(total_memory=gibibytes * 2**30)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, card=card: card)
        with nullcontext() if fits else pytest.raises(InputError, match="needs about"):
            fine_tuning._check_memory(config_of("experiment=finetune", f"model.lora={lora}"), size)


def test_a_teacher_falls_back_on_torch_if_ctranslate2_fails_at_its_first_sentence(saved, monkeypatch):
    asked = []

    class WithoutCublas:
        def __init__(self, *_, compute_type, **__):
            asked.append(compute_type)

        def translate_batch(self, *_, **__):
            raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    monkeypatch.setattr("ctranslate2.Translator", WithoutCublas)
    checkpoint = checkpoint_of(saved("t5"))
    with pytest.raises(RuntimeError, match="cublas"):
        Converted(checkpoint, torch.device("cuda"))
    assert asked == ["float32"]
    teacher = Teacher(models_of([checkpoint]), config_of("trainer.accelerator=cpu"))
    assert len(teacher.translate(SOURCES, "en", checkpoint.header.config.search.changed({"max_length": 4}))) == 2


def test_what_cannot_be_tuned_gets_one_line(saved, corpus, monkeypatch):
    def error(name, *more):
        languages = "data.source_lang=hch", "data.target_lang=tar", "data.columns=[0,1]"
        return call(
            "train", "experiment=finetune", f"model.name={name}", f"data.path={corpus}", *languages, *more
        ).error

    hf.BertConfig().save_pretrained("bert")
    Path("remote").mkdir()
    Path("remote/config.json").write_text('{"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}')
    Path("remote/mine.py").write_text("open('ran', 'w')")
    assert (
        "not a sequence-to-sequence" in error("bert") and "never runs" in error("remote") and not Path("ran").exists()
    )
    assert (
        "has no effect" in error("bert", "model.encoder_size=8") and "finetune" in call("train", "model.lora=4").error
    )
    monkeypatch.setattr("nmt.training.fine_tuning.free_memory", lambda: 2**20)
    assert "try model.lora=16" in error(saved("t5"))


@pytest.mark.heavy
def test_t5_small_translates_as_it_comes_and_a_missing_network_gets_one_line():
    assert len(checkpoint_of("google-t5/t5-small").header.config.model.pretrained.revision) == 40
    write_pairs(Path("test.tsv"), [("The house is wonderful.", "Das Haus ist wunderbar.")])
    data = "data.test=test.tsv", "data.columns=[0,1]", "data.source_lang=en", "data.target_lang=de", "hydra.run.dir=out"
    assert call("evaluate", "checkpoint=google-t5/t5-small", *data).code == 0
    assert lines_of("out/hypotheses.txt") == ["Das Haus ist wunderbar."]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        closed = {"HF_ENDPOINT": f"http://127.0.0.1:{listener.getsockname()[1]}", "HF_HUB_ETAG_TIMEOUT": "2"}
    result = finish(start("evaluate", "checkpoint=nobody/nothing", *data, env=closed))
    assert result.code == 1 and "cannot be reached" in result.out and "Traceback" not in result.out


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["FacebookAI/xlm-roberta-base", "google/flan-t5-small"])  # the first has mBART-50's
def test_real_vocabularies_write_the_corpuss_characters_and_split_plain_text_as_before(name):
    theirs, plain = hf.AutoTokenizer.from_pretrained(name), "The house is wonderful, isn't it?"
    _, _, old = hub._tokenizers(theirs, hf.AutoConfig.from_pretrained(name), ())
    sentences = ["你好，世界！（再见）", "من می\u200cروم.", "ดื่มน้ำ", "Il 1º è 10 m²…", "„Ja“ – so ist’s", CHEROKEE]
    new = old.with_pieces(old.missing_pieces(sentences))
    assert [new.join([new.vocabulary[x] for x in new.encode(sentence)]) for sentence in sentences] == sentences
    assert new.split(plain) == theirs.tokenize(plain)
