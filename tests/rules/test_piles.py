"""What the default scan sees of the documents: a pile at one length, and a flood of one id."""

import numpy as np
import pytest

import tokshard
from tests.conftest import only, rules_of
from tests.writers import EOT, VOCAB, flat, start_of, words, write_llmc, write_megatron, write_raw

CAP = 512
LENGTHS = 20 + np.random.default_rng(0).exponential(300, 400).astype(int)
TEXTS = [words(length, seed).tolist() for seed, length in enumerate(LENGTHS)]
WHOLE = [[*text, EOT] for text in TEXTS]
CUT = [[*text[: CAP - 1], EOT] for text in TEXTS]


def scan(rows, *, indexed=True, **settings):
    path = write_megatron("a.bin", rows) if indexed else write_raw("a.bin", flat(rows))
    return tokshard.scan(path, vocab=VOCAB, **settings)


def padded(rows, pad, length=CAP):
    return [row + [pad] * (length - len(row)) for row in rows]


@pytest.mark.parametrize("indexed", [True, False])
class TestPiles:
    def test_truncated_documents_that_have_their_delimiter(self, indexed):
        cut = [n for n, doc in enumerate(CUT) if len(doc) == CAP and (n or indexed)]
        finding = only(scan(CUT, indexed=indexed), "length-cap", "warning")
        assert (finding.count, f"exactly {CAP} tokens" in finding.message) == (len(cut), True)
        assert [each.token_offset for each in finding.examples] == [
            start_of(CUT, n + 1) - 1 for n in cut[:5]
        ]
        assert finding.examples[0].document == (cut[0] if indexed else None)

    @pytest.mark.parametrize(
        "rows",
        [
            WHOLE,
            [doc for doc in WHOLE if len(doc) <= CAP],
            [*WHOLE, *[max(WHOLE, key=len)] * 40],
            [[*words(CAP - 1, seed), EOT] for seed in range(50)],
            padded(CUT, EOT),
        ],
        ids=["whole", "filtered", "copies", "one length", "padded"],
    )
    def test_healthy_documents(self, indexed, rows):
        assert "length-cap" not in dict(rules_of(scan(rows, indexed=indexed)))

    @pytest.mark.parametrize("opening", [[], [EOT - 1]])
    def test_long_texts_in_windows_that_overlap(self, indexed, opening):
        rows = [
            [*opening, *text[start : start + 300], EOT]
            for text in TEXTS
            for start in range(0, max(len(text) - 64, 1), 300 - 64)
        ]
        message = only(scan(rows, indexed=indexed), "length-cap", "warning").message
        assert "last 64, so they are a sliding window" in message


def test_a_pile_where_the_delimiter_comes_first():
    path = write_llmc("a.bin", flat([EOT, *doc[:-1]] for doc in CUT))
    only(tokshard.scan(path, vocab=VOCAB), "length-cap", "warning")


@pytest.mark.parametrize("stride", [1, 128, 256])
def test_rows_of_one_length_that_overlap(stride):
    tokens = flat(WHOLE)
    report = scan([tokens[n * stride :][:256] for n in range(100)])
    if stride == 256:
        assert report.findings == ()
    else:
        assert f"their last {256 - stride}," in only(report, "length-cap", "warning").message


def test_whole_documents_packed_up_to_a_length():
    halves = [[*words(100 + n, n), EOT, *words(CAP - 102 - n, 99 + n), EOT] for n in range(60)]
    assert "length-cap" not in dict(rules_of(scan([*halves, *(d for d in WHOLE if len(d) < CAP)])))


@pytest.mark.parametrize("indexed", [True, False])
class TestFloods:
    def rows(self, share):
        rng = np.random.default_rng(0)
        return [[*np.where(rng.random(len(text)) < share, 3, text), EOT] for text in TEXTS]

    @pytest.mark.parametrize("deep", [False, True])
    @pytest.mark.parametrize("share", [0.93, 1])
    def test_nearly_all_one_id(self, indexed, share, deep):
        rows = [row for row in self.rows(share) if len(row) < 2000]
        findings = scan(rows, indexed=indexed, deep=deep).findings
        [finding] = [each for each in findings if each.rule == "dominant-token"]
        assert (finding.severity, finding.count) == ("warning", np.sum(flat(rows) == 3))

    def test_a_common_id_is_left_to_deep(self, indexed):
        assert scan(self.rows(0.8), indexed=indexed).findings == ()

    def test_stated_padding(self, indexed):
        assert "dominant-token" not in dict(rules_of(scan(self.rows(0.95), indexed=indexed, pad=3)))

    def test_rows_that_are_mostly_unstated_padding(self, indexed):
        rows = padded([doc[-10 - n % 20 :] for n, doc in enumerate(WHOLE)], 1)
        assert "dominant-token" not in dict(rules_of(scan(rows, indexed=indexed)))


def test_text_beside_images_is_not_judged_by_its_lengths():
    path = write_megatron("a.bin", [flat(CUT), words(50)], modes=[0, 1])
    assert tokshard.scan(path, vocab=VOCAB, eot=EOT).findings == ()
