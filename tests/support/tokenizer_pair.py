"""Our tokenizer and Hugging Face's on the same file, and the checks that they agree."""

import os
import random
import subprocess
from pathlib import Path

import tokenizers

PROBE = Path(os.environ.get("SLUICE_BUILD", "build")) / "tests" / "tokenizer_probe"

# Chosen to fall on the edges of character classes, normal forms and the usual split patterns.
FRAGMENTS = [
    *["the", " the", "The", " quick", "fox", "HELLO", "camelCase", "aaaa", "a", "b", "_", "x1"],
    *["'s", "'S", "'ll", "'LL", "'\u017f", "\u2019s", "don't", "0", "12", "1234567", "3.14"],
    *[" ", " ", " ", "  ", "     ", "\t", "\t\t", "\n", "\n\n", "\r\n", " \n ", "\x0b", "\x0c"],
    *"\x00\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u200c\u200d\u2028\u2029\u3000\ufeff",
    *[".", "...", "!?", ", ", "$", "+", "<", ">", "^", "`", "|", "~", "/", "\\", "\u00bf", "。"],
    *["é", "e\u0301", "\u0301", "\u0323\u0307", "\u0307\u0323", "\u0338", "\u0344", "\u0958"],
    *["\u212b", "\u2126", "ﬁ", "\ufdfa", "ｓ", "＜", "İ", "ß", "ΟΔΟΣ", "ǅ", "ⓐ", "\u0f73"],
    *["²", "½", "Ⅷ", "٣", "１２", "한국어", "\u1112\u1161\u11ab", "가\u11a7", "\u0b47\u0b3e"],
    *["你好", "世界", "かな", "カ\u3099", "привет", " мир", "مرحبا", "नमस्ते", "ไทย", "𠀀"],
    *["😀", "👩\u200d💻", "🇯🇵", "❤\ufe0f", "\ufffd", "\U0010ffff", "▁", "▁▁", "Ġ", "<0x41>"],
]


def nasty_texts(seed: int, count: int, extra: list[str] | None = None) -> list[str]:
    """Random strings of FRAGMENTS, and of `extra` ones both whole and cut."""
    rng = random.Random(seed)

    def fragment() -> str:
        if not extra or rng.random() < 0.8:
            return rng.choice(FRAGMENTS)
        whole = rng.choice(extra)
        return whole if rng.random() < 0.8 else whole[: len(whole) // 2]

    return ["".join(fragment() for _ in range(rng.randrange(16))) for _ in range(count)]


class TokenizerPair:
    def __init__(self, path: Path, gguf: Path | None = None):
        """Ours reads `gguf` instead, if there is one."""
        loaded = tokenizers.Tokenizer.from_file(str(path))
        if hasattr(loaded, "compile"):  # 1.0 and later; transformers may hold it back
            self.theirs = loaded.compile()
            added = self.theirs.added_tokens
        else:
            self.theirs = loaded
            added = loaded.get_added_tokens_decoder()
        self.added = [token.content for _, token in sorted(added.items())]
        self.special_ids = {i for i, token in added.items() if token.special}
        self._probe = subprocess.Popen(
            [PROBE, gguf or path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._probe.communicate()
        assert self._probe.returncode == 0

    def _ask(self, *words) -> list[str]:
        print(*words, file=self._probe.stdin, flush=True)
        line = self._probe.stdout.readline()
        assert line, "the probe stopped"
        return line.split()

    def _ask_texts(self, *words) -> list[str]:
        # Strict decoding, so every piece is checked to be valid UTF-8.
        return [bytes.fromhex(word[1:]).decode() for word in self._ask(*words)]

    def encode(self, text: str, add_special: bool = True, span: tuple[int, ...] = ()) -> list[int]:
        words = self._ask("encode", int(add_special), "x" + text.encode().hex(), *span)
        return [int(word) for word in words]

    def decode(self, ids: list[int], skip_special: bool) -> str:
        return self._ask_texts("decode", int(skip_special), *ids)[0]

    def stream(self, ids: list[int], skip_special: bool, prompt_size: int) -> str:
        return "".join(self._ask_texts("stream", int(skip_special), prompt_size, *ids))

    def check_encode(self, text: str, add_special: bool = True) -> list[int]:
        ids = self.encode(text, add_special)
        expected = list(self.theirs.encode(text, add_special_tokens=add_special).ids)
        # pytest would take minutes to explain a difference between huge lists.
        same = ids == expected
        assert same, f"{text[:200]!a}: {ids[:100]} != {expected[:100]}"
        return ids

    def check_decode(self, ids: list[int], skip_special: bool) -> None:
        # Skipping is done here because tokenizers 0.23 misses special tokens that were normalized.
        kept = [i for i in ids if not (skip_special and i in self.special_ids)]
        text = self.decode(ids, skip_special)
        expected = self.theirs.decode(kept, skip_special_tokens=False)
        same = text == expected
        assert same, f"{ids[:100]}: {text[:200]!a} != {expected[:200]!a}"

        cut = len(ids) // 2
        prompt = self.decode(ids[:cut], skip_special)
        if not prompt.endswith("\ufffd"):
            assert prompt + self.stream(ids, skip_special, cut) == text

    def check_nasty_texts(self, count: int) -> None:
        for index, text in enumerate(nasty_texts(1, count, self.added)):
            ids = self.check_encode(text, add_special=index % 2 == 0)
            self.check_decode(ids, skip_special=index % 3 == 0)

    def check_client_spans(self, count: int, unknown_id: int | None = None) -> None:
        """A client's text gives no special token, and otherwise the usual ids."""
        special = self.special_ids - {unknown_id}
        for text in nasty_texts(2, count, self.added):
            guarded = self.encode(text, False, (0, len(text.encode())))
            assert not special & set(guarded), ascii(text)
            if not any(self.theirs.id_to_token(i) in text for i in self.special_ids):
                usual = self.encode(text, False)
                assert guarded == usual or special & set(usual), ascii(text)
