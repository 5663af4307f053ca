"""Text in WikiText's form."""

import random


def article(title, seed=0):
    words = random.Random(f"{title}{seed}").choices(
        ["the", "cat", "sat", "on", "Mats", "@-@", ",", "<unk>"], k=30
    )
    look_alike = " = not a title = \n and its legend \n"
    return f" \n = {title} = \n \n {' '.join(words)} . \n{look_alike} \n = = Section = = \n \n The end . \n"


def articles(prefix, count):
    return "".join(article(f"{prefix}{index}") for index in range(count))


def tokens_of(text):
    return text.replace("\n", " <eos> ").split()
