"""Counts the words in a folder of text files: one task for each file, and one to add the counts up.

towline run examples/word_count/word_count.py:word_count -p folder=my-texts -p top=10
"""

import re
from collections import Counter
from pathlib import Path

import towline


@towline.task
def count_words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.casefold()))


@towline.task
def add_up(counts: list[Counter[str]], top: int) -> dict[str, int]:
    total: Counter[str] = Counter()
    for count in counts:
        total.update(count)
    return dict(total.most_common(top))


@towline.workflow
def word_count(folder: Path = Path(__file__).parent / "texts", top: int = 3) -> dict[str, int]:
    # This body runs on your machine, so it can read your files, and Towline sends their texts along.
    # If the workers mount the folder, map over the paths instead.
    files = sorted(folder.glob("*.txt"))
    if not files:
        raise FileNotFoundError(f"there are no .txt files in {folder}")
    counts = count_words.map(file.read_text("utf-8") for file in files)
    return add_up(counts, top)


if __name__ == "__main__":
    print(word_count.run())  # on the cluster: word_count.submit().result()
